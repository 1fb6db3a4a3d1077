"""The relay passes HTTP on faithfully, and names requests without their secrets."""

import http.client
import json
import ssl
import subprocess
import threading
from contextlib import ExitStack, closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pytest
from pydantic import HttpUrl, SecretStr
from websockets.sync.client import connect
from websockets.sync.server import serve

from nodeyard.sdk import Options
from nodeyard.testing import configs
from nodeyard.testing.relay.exchanges import Exchange, Fault
from nodeyard.testing.relay.options import redirected
from nodeyard.testing.relay.server import Relay
from nodeyard.testing.relay.traffic import Break, Step, Traffic, Watch
from nodeyard_fake import FakeDriver

SIGNED = {"Authorization": "AWS4-HMAC-SHA256 Credential=k, SignedHeaders=host, Signature=ab"}
RUN = b"Action=RunInstances&ClientToken=t"


class Echo(BaseHTTPRequestHandler):
    """Answers, in chunks, with what it was sent and a link to itself."""

    protocol_version = "HTTP/1.1"

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        while self.headers["Transfer-Encoding"] and (size := int(self.rfile.readline(), 16)):
            body += self.rfile.read(size + 2)[:-2]
        self.server.hosts.append(self.headers["Host"])
        seen = {"path": self.path, "body": body.decode(), "next": f"{self.server.url}/2"}
        content = json.dumps(seen).encode()
        self.send_response(200)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        self.wfile.write(b"%x\r\n%b\r\n0\r\n\r\n" % (len(content), content))
        self.close_connection = True

    def log_message(self, *_):
        pass


class Rig(ExitStack):
    def __init__(self):
        super().__init__()
        self.traffic = Traffic()
        self.relay = self.enter_context(closing(Relay(self.traffic)))

    def start(self, tls=None):
        self.cloud = cloud = self.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Echo))
        if tls:
            cloud.socket = tls.wrap_socket(cloud.socket, server_side=True)
        cloud.hosts, cloud.url = [], f"http{'s' * bool(tls)}://127.0.0.1:{cloud.server_port}"
        threading.Thread(target=cloud.serve_forever, args=(0.01,), daemon=True).start()
        self.callback(cloud.shutdown)
        self.address = urlsplit(self.relay.in_front_of(cloud.url)).netloc
        self.link = self.enter_context(
            closing(http.client.HTTPConnection(self.address, timeout=30))
        )

    def post(self, body=b"", headers=None):
        self.link.request("POST", "/a?b=%2F", body, headers or {})
        reply = self.link.getresponse()
        return reply.status, reply.read()


@pytest.fixture
def rig():
    with Rig() as rig:
        yield rig


def test_chunked_bodies_pass_on_one_connection_and_links_lead_to_the_relay(rig):
    rig.start()
    expected = {"path": "/a?b=%2F", "body": "onetwo", "next": f"http://{rig.address}/2"}
    assert json.loads(rig.post(iter([b"one", b"two"]))[1]) == expected
    first = rig.link.sock
    assert json.loads(rig.post(b"onetwo", {"Expect": "100-continue"})[1]) == expected
    assert rig.link.sock is first


def test_only_a_signed_request_keeps_the_host_that_the_driver_sent(rig):
    rig.start()
    rig.post()
    rig.post(headers=SIGNED)
    assert rig.cloud.hosts == [urlsplit(rig.cloud.url).netloc, rig.address]


@pytest.mark.parametrize("trusted", [True, False])
def test_the_clouds_certificate_is_checked(rig, tmp_path, monkeypatch, trusted):
    pem = tmp_path / "cloud.pem"
    command = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=cloud -addext"
    arguments = ["subjectAltName=IP:127.0.0.1", "-keyout", pem, "-out", pem]
    subprocess.run([*command.split(), *arguments], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(pem)
    if trusted:
        monkeypatch.setenv("SSL_CERT_FILE", str(pem))
    rig.start(tls)
    with suppress(ConnectionError):
        rig.post()
    assert len(rig.cloud.hosts) == trusted
    assert ("certificate verify failed" in (rig.traffic.trouble or "")) != trusted


def test_an_upgraded_connection_is_passed_on(rig):
    with serve(lambda link: link.send(link.recv().upper()), "127.0.0.1", 0) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = rig.relay.in_front_of(f"http://127.0.0.1:{server.socket.getsockname()[1]}")
        with connect(url.replace("http", "ws"), proxy=None) as link:
            link.send("hello")
            assert link.recv(30) == "HELLO"


def test_a_429_has_the_form_that_an_aws_library_reads(rig):
    rig.start()
    planned = Break(Step("RunInstances (POST /a)", 1, True), Fault.THROTTLE, False)
    with rig.traffic.watching(Watch(planned=planned)):
        assert rig.post(b"Action=DescribeImages")[0] == 200
        status, body = rig.post(RUN)
    assert (status, b"<Code>RequestLimitExceeded</Code>" in body) == (429, True)
    assert len(rig.cloud.hosts) == 1


def test_a_repeat_with_the_same_client_token_gets_the_reply_that_was_lost(rig):
    rig.start()
    planned = Break(Step("RunInstances (POST /a)", 1, True), Fault.LOSE_REPLY, True)
    with rig.traffic.watching(Watch(planned=planned)):
        with pytest.raises(ConnectionError):
            rig.post(RUN)
        assert json.loads(rig.post(RUN)[1])["body"] == RUN.decode()
        assert len(rig.cloud.hosts) == 1
        rig.post(RUN + b"2")
    assert len(rig.cloud.hosts) == 2


@pytest.mark.parametrize(
    ("request_", "name", "writes"),
    [
        (("GET", "/v2.1/servers/4f2a?key=secret", [], b""), "GET /v2.1/servers/*", False),
        (("DELETE", "/t0ken/vms/7", [], b""), "DELETE /*/vms/*", True),
        (("POST", "/", [], RUN + b"&UserData=secret"), "RunInstances (POST /)", True),
        (("POST", "/", [], RUN + b"&DryRun=true"), "RunInstances (POST /) as a dry run", False),
        (("POST", "/", [("X-Amz-Target", "Ecs.ListTasks")], b"{}"), "ListTasks (POST /)", False),
        (("GET", "/api?command=deployVm&apiKey=secret", [], b""), "deployVm (GET /api)", True),
        (("POST", "/rpc", [], b'{"method": "vm.list"}'), "vm.list (POST /rpc)", False),
        (("POST", "/", [], b'{"query": "mutation { addVm }"}'), "mutation.addVm (POST /)", True),
        (("POST", "/apps", [], b'{"command": "list"}'), "POST /apps", True),
        (("PUT", "/file", [], b"\xff\0<"), "PUT /file", True),
    ],
)
def test_a_request_is_named_by_what_it_does(request_, name, writes):
    exchange = Exchange(*request_)
    assert (exchange.name, exchange.may_write) == (name, writes)


def test_every_url_in_an_option_is_replaced_and_keeps_its_type(tmp_path):
    class Given(Options):
        api_urls: dict[str, tuple[HttpUrl, SecretStr, str]]
        other: str = "http://other"

    driver = type("Driver", (FakeDriver,), {"provider_options": Given})
    driver.check_options = classmethod(lambda *_: None)
    options = {"api-urls": {"one": ["http://a/", "http://b", "text"]}}
    given = {"providers": {"p": {"driver": "d", "options": options}}}
    config = configs.load(given, tmp_path, {"d": driver})
    changed = redirected(config, "p", "api-urls.one", lambda url: url + "x").providers["p"].options
    assert changed == Given.model_validate(
        {"api-urls": {"one": ["http://a/x", "http://bx", "text"]}}
    )
