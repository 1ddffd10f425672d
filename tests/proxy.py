"""A loopback HTTP proxy before a test's own object store, to count its reads and spoil some."""

import re
import threading
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

_CODES = {403: "InvalidAccessKeyId", 500: "InternalError", 503: "SlowDown"}


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        """Keep quiet."""

    def _relay(self):
        server = self.server
        with server.lock:
            fault = (
                server.faults.pop(0) if server.faults and self.command in server.methods else None
            )
        if fault == "drop":
            return
        if fault in _CODES:
            # Like some real stores, it quotes the key that it was given.
            key = re.search("Credential=([^/]*)", self.headers["Authorization"])[1]
            body = f"<Error><Code>{_CODES[fault]}</Code><Message>{key}</Message></Error>".encode()
            self._reply(fault, [("Content-Length", len(body))], body)
            return
        with closing(HTTPConnection(server.upstream)) as upstream:
            upstream.request(self.command, self.path, headers=dict(self.headers))
            reply = upstream.getresponse()
            body = reply.read()
        if served := re.match(r"bytes (\d+)-(\d+)", reply.getheader("Content-Range", "")):
            server.served.append((self.path, int(served[1]), int(served[2]) + 1))
        elif self.command == "GET":
            server.served.append((self.path, 0, len(body)))
        headers = [pair for pair in reply.getheaders() if pair[0].lower() != "transfer-encoding"]
        self._reply(reply.status, headers, body[: len(body) // 2] if fault == "cut" else body)

    def _reply(self, status, headers, body):
        self.send_response_only(status)
        for name, value in headers:
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    do_GET = do_HEAD = _relay


class _Proxy(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, upstream, faults, methods):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.upstream = upstream.removeprefix("http://")
        self.endpoint = f"http://127.0.0.1:{self.server_port}"
        self.faults, self.methods, self.served = list(faults), methods, []
        self.lock = threading.Lock()

    def ranges(self, name):
        """The byte ranges served of the object whose key ends so."""
        return [(start, stop) for path, start, stop in self.served if path.endswith(name)]


@contextmanager
def proxy(upstream, faults=(), methods=("GET",)):
    """Each request takes the next fault: a status, "drop", "cut", or None for a true reply."""
    with _Proxy(upstream, faults, methods) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
