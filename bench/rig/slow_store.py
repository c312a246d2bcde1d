"""An object server on loopback, behind one link of limited rate. It has the calls of S3 that
importing and reading need, and counts the bytes that it sends."""

import http.server
import threading
import time
from pathlib import Path

PIECE_BYTES = 64 << 10


class SlowStore(http.server.ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, folder: Path, bytes_per_s: float, delay_s: float) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.folder, self.bytes_per_s, self.delay_s = folder, bytes_per_s, delay_s
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.sent_bytes = 0
        self._free_at = 0.0
        self._lock = threading.Lock()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def wait_for_link(self, size: int) -> None:
        with self._lock:
            # A few milliseconds of credit, so that oversleeping does not lower the rate.
            self._free_at = max(self._free_at, time.monotonic() - 0.005) + size / self.bytes_per_s
            until = self._free_at
            self.sent_bytes += size
        time.sleep(max(until - time.monotonic(), 0))


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: SlowStore

    @property
    def file(self) -> Path:
        return self.server.folder / self.path.replace("/", "_")

    def log_message(self, *_: object) -> None:
        pass

    def begin(self, status: int, size: int) -> None:
        time.sleep(self.server.delay_s)
        self.send_response(status)
        self.send_header("Content-Length", str(size))
        self.end_headers()

    def do_PUT(self) -> None:
        self.file.write_bytes(self.rfile.read(int(self.headers["Content-Length"])))
        self.begin(200, 0)

    def do_HEAD(self) -> None:
        self.begin(*((200, self.file.stat().st_size) if self.file.exists() else (404, 0)))

    def do_GET(self) -> None:
        whole = f"bytes=0-{self.file.stat().st_size - 1}"
        first, last = map(int, self.headers.get("Range", whole).removeprefix("bytes=").split("-"))
        self.begin(206 if "Range" in self.headers else 200, last + 1 - first)
        with self.file.open("rb") as stream:
            stream.seek(first)
            while piece := stream.read(min(PIECE_BYTES, last + 1 - stream.tell())):
                self.server.wait_for_link(len(piece))
                self.wfile.write(piece)
