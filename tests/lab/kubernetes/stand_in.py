"""A stand-in for the API server, for answers that the real one cannot be made to give at will."""

import json
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from tests.lab.kubernetes.provider import Provider

TOKEN = "the-kubeconfigs-token"
HANG_UP = object()


@dataclass
class Answer:
    code: int
    body: object
    headers: dict = field(default_factory=dict)


@dataclass
class Request:
    method: str
    path: str
    query: dict
    headers: dict
    body: object


def refusal(code, reason, message, **headers):
    return Answer(code, {"kind": "Status", "reason": reason, "message": message}, headers)


def page(*items, token=None):
    return Answer(200, {"kind": "PodList", "metadata": {"continue": token}, "items": items})


class _Handler(BaseHTTPRequestHandler):
    def handle_any(self):
        url, length = urlsplit(self.path), int(self.headers.get("Content-Length", 0))
        body = json.loads(self.rfile.read(length) or "null")
        request = Request(self.command, url.path, dict(parse_qsl(url.query)), self.headers, body)
        self.server.requests.append(request)
        otherwise = self.server.otherwise.get(url.path, page())
        answer = self.server.answers.pop(0) if self.server.answers else otherwise
        if callable(answer):
            answer(self)
        elif answer is not HANG_UP:
            content = (
                answer.body if isinstance(answer.body, bytes) else json.dumps(answer.body).encode()
            )
            self.send_response(answer.code)
            for name, value in ({"Content-Length": len(content)} | answer.headers).items():
                self.send_header(name.replace("_", "-"), value)
            self.end_headers()
            self.wfile.write(content)

    do_GET = do_POST = do_PATCH = do_DELETE = handle_any
    protocol_version = "HTTP/1.1"

    def handle(self):
        self.handle_one_request()

    def end_headers(self):
        self.send_header("Connection", "close")
        super().end_headers()

    def log_message(self, *_):
        pass


class StandIn(ThreadingHTTPServer):
    """It gives its `answers` in order, then what `otherwise` has for a path, or empty pages."""

    def __init__(self, directory, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.answers, self.otherwise, self.requests = [], {}, []
        self.kubeconfig = directory / "kubeconfig"
        self.closing = threading.Event()
        self._providers = []
        self.write_kubeconfig({"token": TOKEN})
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()

    def __exit__(self, *exception):
        self.closing.set()
        for provider in self._providers:
            provider.driver.close()
        self.shutdown()
        super().__exit__(*exception)

    def write_kubeconfig(self, user, **cluster):
        settings = {
            "current-context": "a",
            "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
            "clusters": [{"name": "a", "cluster": {"server": self.url} | cluster}],
            "users": [{"name": "a", "user": user}],
        }
        self.kubeconfig.write_text(json.dumps(settings))

    def provider(self, labels=None, **context):
        options = {"kubeconfig": "kubeconfig", "namespace": "ci"}
        section = {
            "driver": "kubernetes",
            "options": options,
            "labels": labels or {"small": {"image": "a"}},
        }
        self._providers.append(Provider(self.kubeconfig.parent, section, **context))
        return self._providers[-1]
