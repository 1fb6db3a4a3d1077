"""What is refused before any etcd is asked, and answers that only a stand-in gives here."""

import json
import threading
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from nodeyard.config.errors import ConfigError
from nodeyard.config.loading import load_store_settings
from nodeyard.store.base import StoreError
from nodeyard.store.gateway import Access, BadURL, Gateway, Unreachable


@pytest.mark.parametrize(
    "url",
    [
        "etcd://root:hunter2@127.0.0.1:2379/yard",
        "etcd://root:hunter2/yard",
        "etcd://127.0.0.1:2379,root:hunter2/yard",
        "etcd://root:12/hunter2@127.0.0.1:2379/yard",
        "etcd://127.0.0.1:2379/yard?password=hunter2",
        "https://root:hunter2@127.0.0.1:2379",
        "etcd://hunter2:99999/yard",
    ],
)
def test_a_bad_url_is_not_quoted(url, tmp_path):
    (config := tmp_path / "config.yaml").write_text(f"store: {url}")
    with pytest.raises(ConfigError, match="a login goes under `etcd`") as in_the_config:
        load_store_settings(config)
    with pytest.raises(BadURL) as as_an_option:
        Gateway(url)
    assert "hunter2" not in f"{in_the_config.value} {as_an_option.value}"


def test_a_password_that_lacks_its_space_is_not_quoted(tmp_path):
    (config := tmp_path / "config.yaml").write_text("etcd: {user: root, password:hunter2}")
    with pytest.raises(ConfigError, match="'password:…'; put a space") as refusal:
        load_store_settings(config)
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize(("name", "cause"), [("missing", "No such file"), ("text", "PEM")])
def test_a_bad_certificate_file_is_named_and_is_no_outage(tmp_path, name, cause):
    (tmp_path / "text").write_text("text")
    path = tmp_path / name
    for access in (Access(True, ca=path), Access(True, cert=path, key=path)):
        with pytest.raises(StoreError, match=f"the certificate {path}.*{cause}"):
            Gateway("etcd://127.0.0.1:2379/yard", access)


@contextmanager
def member(status, answer):
    """Yield the address of a stand-in that always gives the same answer."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(answer).encode())

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@pytest.mark.parametrize("cause", ["rpc not supported for learner", "not capable"])
@pytest.mark.parametrize("is_stream", [False, True])
def test_a_member_of_etcd_3_6_that_cannot_serve_yet_is_passed_over(cause, is_stream):
    refusal = {"code": 9, "message": f"etcdserver: {cause}"}
    with (
        member(400, {"error": refusal} if is_stream else refusal) as unready,
        member(200, {"header": {"cluster_id": "10", "revision": "7"}}) as ready,
        closing(Gateway(f"etcd://{unready},{ready}/yard")) as both,
        closing(Gateway(f"etcd://{unready}/yard")) as alone,
    ):
        assert both.moment() == ("a", 7)
        with pytest.raises(Unreachable, match=f"/yard: etcdserver: {cause}$"):
            alone.moment()
