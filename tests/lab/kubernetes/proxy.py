"""A stand-in for a proxy. It alone can resolve the name `api.invalid`, which leads to loopback."""

import base64
import select
import socket
import threading
from contextlib import suppress
from http.client import parse_headers
from socketserver import StreamRequestHandler, ThreadingTCPServer

HIDDEN = "api.invalid"


class _Handler(StreamRequestHandler):
    rbufsize = 0

    def handle(self):
        with suppress(OSError):
            target = self.socks() if self.server.scheme == "socks5" else self.connect()
            if target:
                self.server.targets.append(target)
                with socket.create_connection(("127.0.0.1", target[1])) as server:
                    self.relay({server: self.request, self.request: server})

    def socks(self):
        def counted():
            return read(read(1)[0])

        read, write = self.rfile.read, self.wfile.write
        read(1)
        counted()
        write(b"\5\2" if self.server.login else b"\5\0")
        if self.server.login:
            read(1)
            is_known = b"%b:%b" % (counted(), counted()) == self.server.login.encode()
            write(b"\1\0" if is_known else b"\1\1")
            if not is_known:
                return None
        host = counted().decode() if read(4)[3] == 3 else socket.inet_ntoa(read(4))
        port = int.from_bytes(read(2))
        write(b"\5\0\0\1" + bytes(6))
        return host, port

    def connect(self):
        host, _, port = self.rfile.readline().split()[1].decode().rpartition(":")
        given = parse_headers(self.rfile).get("Proxy-Authorization", "").removeprefix("Basic ")
        if base64.b64decode(given).decode() != self.server.login:
            self.wfile.write(b"HTTP/1.1 407 Proxy Authentication Required\r\n\r\n")
            return None
        self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        return host, int(port)

    def relay(self, peers):
        for each in peers:
            each.settimeout(30)
        while True:
            for each in select.select(peers, (), ())[0]:
                if not (data := each.recv(1 << 16)):
                    return
                peers[each].sendall(data)


class Proxy(ThreadingTCPServer):
    """It speaks SOCKS5 or HTTP's CONNECT. `login` is USER:PASSWORD."""

    daemon_threads, block_on_close = True, False

    def __init__(self, scheme, login="", tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if scheme == "https":
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.scheme, self.login, self.targets = scheme, login, []
        self.address = f"127.0.0.1:{self.server_address[1]}"
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()

    def __exit__(self, *exception):
        self.shutdown()
        super().__exit__(*exception)
