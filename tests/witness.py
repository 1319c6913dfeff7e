"""A server outside the product. Samples report to it, and it can hold them there while a test does something."""

import contextlib
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import parse_qsl, urlsplit


class Visit(NamedTuple):
    point: str
    sample: str
    epoch: str
    worker: str
    time: float


class Witness(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, host):
        super().__init__((host, 0), _Handler)
        self.url = f"http://{host}:{self.server_port}"
        self.visits = []
        self.holds = lambda visit: False
        """A visit is answered once this is false of it."""

    def at(self, point, sample=None):
        return [visit for visit in self.visits if visit.point == point and sample in (None, visit.sample)]

    def hold(self, point, *samples):
        self.holds = lambda visit: visit.point == point and (not samples or visit.sample in samples)

    def release(self):
        self.holds = lambda visit: False


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        visit = Visit(**dict(parse_qsl(urlsplit(self.path).query)), time=time.time())
        self.server.visits.append(visit)
        while self.server.holds(visit):
            time.sleep(0.02)
        with contextlib.suppress(OSError):
            self.send_response(204)
            self.send_header("Visits", len(self.server.at(visit.point, visit.sample)))
            self.end_headers()

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def witnessing(host):
    with Witness(host) as witness:
        threading.Thread(target=witness.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield witness
        finally:
            witness.release()
            witness.shutdown()
