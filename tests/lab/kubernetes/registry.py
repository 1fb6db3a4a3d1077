"""A stand-in for an image registry, which the lab's real kubelets pull from."""

import hashlib
import json
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

_TYPE = "application/vnd.oci.image.{}"
_LISTEN = """
import socket
socket.send_fds(socket.socket(fileno=0), [b"."], [socket.create_server(("127.0.0.1", 0)).detach()])
"""


def _digest(content):
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


def _listen_in(lab):
    """Return a socket that listens on the loopback of the cluster's network namespace."""
    pid = (lab.directory / "cluster/control.pid").read_text().split()[0]
    ours, theirs = socket.socketpair()
    with ours, theirs:
        inside = ["nsenter", f"--net=/proc/{pid}/ns/net", sys.executable, "-c", _LISTEN]
        subprocess.run(inside, stdin=theirs, check=True)
        return socket.socket(fileno=socket.recv_fds(ours, 1, 1)[1][0])


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        _, _, name, _, reference = self.path.split("/")
        status, kind, content = self.server.statuses.get(name, 404), "text/plain", b""
        if status == 200:
            kind, content = self.server.contents[reference]
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", len(content))
        self.send_header("Docker-Content-Digest", _digest(content))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(content)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


class Registry(ThreadingHTTPServer):
    """It answers for each repository with its status. With 200, it serves the lab's image."""

    def __init__(self, lab, **statuses):
        super().__init__(("127.0.0.1", 0), _Handler, bind_and_activate=False)
        self.socket.close()
        self.socket, self.statuses, self.contents = _listen_in(lab), statuses, {}
        image = lab.directory / "cluster/image"
        manifest = {
            "schemaVersion": 2,
            "config": self._add("config.v1+json", (image / "config.json").read_bytes()),
            "layers": [self._add("layer.v1.tar", (image / "layer.tar").read_bytes())],
        }
        added = self._add("manifest.v1+json", json.dumps(manifest).encode())
        self.contents["1"] = self.contents[added["digest"]]
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *exception):
        self.shutdown()
        super().__exit__(*exception)

    def label(self, repository):
        image = f"localhost:{self.socket.getsockname()[1]}/{repository}:1"
        return {"image": image, "image-pull-policy": "Always"}

    def _add(self, kind, content):
        self.contents[_digest(content)] = _TYPE.format(kind), content
        return {"mediaType": _TYPE.format(kind), "digest": _digest(content), "size": len(content)}
