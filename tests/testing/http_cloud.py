"""A stand-in for a small cloud with a REST API: servers, volumes, zones, pages and a login."""

import itertools
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

TOKEN = "s3cret-token"


class Cloud:
    def __init__(self, room=None, page_size=50):
        self.things = {"servers": {}, "volumes": {}}
        self.room = room or {"a": 99, "b": 99}
        self.page_size = page_size
        self.made = self.most_at_once = 0
        self._serials, self._client_tokens = itertools.count(1001), {}
        self._lock = threading.Lock()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.cloud = self
        self.url = f"http://127.0.0.1:{self._server.server_port}/v1"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def add(self, kind, **fields):
        key = f"{kind[:3]}-{next(self._serials)}"
        self.things[kind][key] = thing = {"id": key, "tags": {}, "status": "running"} | fields
        return thing

    def ids(self):
        return {key for things in self.things.values() for key in things}

    def answer(self, method, path, query, body):
        with self._lock:
            match method, path.split("/")[2:]:
                case "POST", ["login"]:
                    return 200, {"token": TOKEN}
                case "GET", [kind]:
                    return 200, self._page(kind, query)
                case "POST", ["servers"]:
                    return self._create_server(body)
                case "POST", ["volumes"]:
                    return 201, self.add("volumes", tags=body.get("tags", {}))
                case _, [kind, key, *_] if key not in self.things.get(kind, ()):
                    return 404, {"error": "not found"}
                case "GET", [kind, key]:
                    return 200, self.things[kind][key]
                case "PUT", [kind, key, "tags"]:
                    self.things[kind][key]["tags"] = body
                    return 200, {}
                case "DELETE", [kind, key]:
                    thing = self.things[kind].pop(key)
                    if thing.get("auto_delete") and query.get("disks") != "keep":
                        self.things["volumes"].pop(thing["disk"]["volume_id"], None)
                    return 200, {}

    def _page(self, kind, query):
        found = [
            each
            for key, each in self.things[kind].items()
            if key > query.get("after", "")
            and query.get("status", each["status"]) == each["status"]
            and ("tag" not in query or query["tag"] in each["tags"])
        ]
        size = min(int(query.get("limit", self.page_size)), self.page_size)
        return {"items": found[:size], "next": found[size - 1]["id"] if found[size:] else None}

    def _create_server(self, body):
        servers = self.things["servers"]
        if known := self._client_tokens.get(body.get("client_token")):
            return 200, known
        if body.get("unique") and any(x.get("name") == body["name"] for x in servers.values()):
            return 409, {"error": "the name is taken"}
        if (zone := body["zone"]) not in self.room:
            return 400, {"error": "no such zone"}
        if sum(each.get("zone") == zone for each in servers.values()) >= self.room[zone]:
            return 507, {"error": "the zone is full"}
        server = self.add("servers", **{"auto_delete": True} | body)
        server["disk"] = {"volume_id": self.add("volumes")["id"]}
        if "client_token" in body:
            self._client_tokens[body["client_token"]] = server
        self.made += 1
        self.most_at_once = max(self.most_at_once, sum("zone" in x for x in servers.values()))
        return 201, server


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def _answer(self):
        url = urlsplit(self.path)
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        status, answer = 401, {"error": "log in"}
        if url.path.endswith("/login") or self.headers["Authorization"] == TOKEN:
            query = dict(parse_qsl(url.query))
            status, answer = self.server.cloud.answer(self.command, url.path, query, body)
        content = json.dumps(answer).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = do_PUT = do_DELETE = _answer

    def handle(self):
        try:
            super().handle()
        except ConnectionError:
            self.close_connection = True

    def log_message(self, *_):
        pass
