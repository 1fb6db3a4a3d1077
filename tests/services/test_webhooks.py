"""Webhooks, from a real server process to a receiver on loopback."""

import base64
import hashlib
import hmac
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from nodeyard.config.errors import ConfigError
from nodeyard.config.loading import load_config
from nodeyard.runtime.webhook_requests import signature
from tests.support.processes import PATIENCE, eventually

pytestmark = pytest.mark.slow

SECRET = "a secret of thirty-two characters"
PROVIDERS = {"cloud": {"driver": "fake", "labels": {"small": {}}}}


class Receiver(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/hidden-path"
        self.requests, self.accepted = [], []
        self.answer = lambda event: 200

    def kinds(self):
        return [event["kind"] for event in self.accepted]


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.requests.append((self.headers, body))
        status = self.server.answer(event := json.loads(body)["data"])
        self.server.accepted += [event] * (status == 200)
        self.send_response(status)
        self.send_header("Location", "/elsewhere")
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def receiver():
    with Receiver() as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield server
        server.shutdown()


def configure(yard, receiver, **settings):
    webhook = {"url": receiver.url, "secret": SECRET} | settings
    return yard.configure(PROVIDERS, webhooks={"chat": webhook})


def test_the_signature_is_that_of_the_standard():
    """The values are the example that the Standard Webhooks libraries test themselves with."""
    secret, body = "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw", b'{"test": 2432232314}'
    signed = signature(secret, "msg_p5jXN8AQM9LWM0D4loKWxJek", 1614265330, body)
    assert signed == "v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE="


def test_chosen_events_arrive_signed_and_in_order_from_a_webhook_that_a_reload_adds(yard, receiver):
    client = yard.configure(PROVIDERS).start().client
    client.release(client.acquire("small").id)
    configure(yard, receiver, events=["lease.*"])
    client.reload()
    client.release(lease := client.acquire("small").id)
    eventually(lambda: len(receiver.accepted) == 3)
    assert receiver.kinds() == ["lease.pending", "lease.active", "lease.released"]
    assert {event["lease"] for event in receiver.accepted} == {lease}
    for headers, body in receiver.requests:
        signed = f"{headers['webhook-id']}.{headers['webhook-timestamp']}.".encode() + body
        digest = hmac.new(SECRET.encode(), signed, hashlib.sha256).digest()
        assert headers["webhook-signature"] == f"v1,{base64.b64encode(digest).decode()}"


def test_a_failing_receiver_raises_an_alarm_and_loses_nothing_even_across_a_kill(yard, receiver):
    receiver.answer = lambda event: 302
    client = configure(yard, receiver, events=["lease.active", "lease.released"]).start().client
    client.release(client.acquire("small").id)
    (alarm,) = eventually(lambda: client.status().alarms)
    assert alarm.message == "webhook chat keeps failing: it answered with status 302"
    assert len({headers["webhook-id"] for headers, _ in receiver.requests}) == 1
    yard.kill()
    receiver.answer = lambda event: 200
    yard.restart()
    eventually(lambda: len(receiver.accepted) == 2)
    assert receiver.kinds() == ["lease.active", "lease.released"]
    assert "hidden-path" not in yard.log
    assert SECRET not in yard.log


def test_a_receiver_that_hangs_holds_up_nothing_and_a_refused_event_is_skipped(yard, receiver):
    released = threading.Event()
    receiver.answer = lambda event: 200 if released.is_set() else released.wait(PATIENCE) and 422
    client = configure(yard, receiver, events=["lease.active", "webhook.*"]).start().client
    client.acquire("small")
    eventually(lambda: receiver.requests)
    later = [client.acquire("small").id for _ in range(5)]
    assert len(receiver.requests) == 1
    released.set()
    eventually(lambda: [event["lease"] for event in receiver.accepted] == later)
    (lost,) = (event for event in client.events() if event.kind == "webhook.failed")
    assert "it answered with status 422" in lost.message


def test_by_default_a_webhook_gets_alarms(yard, receiver):
    client = configure(yard, receiver).start().client
    client.acquire("small")
    yard.config.write_text("nonsense: true")
    assert yard.http.post("/v1/config/reload").status_code == 422
    eventually(lambda: receiver.accepted)
    assert [(e["kind"], e["details"]) for e in receiver.accepted] == [
        ("alarm.raised", {"code": "bad-config"})
    ]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"events": ["lease.faild"]}, "no kind of event matches 'lease.faild'.*lease.failed"),
        ({"secret": "short"}, "at least 16 random bytes"),
        ({"secret": "whsec_not base64, not at all"}, "must be base64"),
        ({"url": "file:///hidden-path"}, "expected an http"),
        ({"url": "http://a:b/hidden-path"}, "expected an http"),
        ({"url": "https://me:hidden-path@host/"}, "must not hold a login"),
    ],
)
def test_a_bad_webhook_is_refused_without_showing_its_url(yard, change, message):
    yard.configure(PROVIDERS, webhooks={"chat": {"url": "http://h", "secret": SECRET} | change})
    with pytest.raises(ConfigError, match=message) as raised:
        load_config(yard.config)
    assert "hidden-path" not in str(raised.value)
