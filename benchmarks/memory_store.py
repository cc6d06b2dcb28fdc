"""A bucket in memory. Uploading a month's segments to MinIO would take a quarter of an hour, and then measure MinIO."""

import threading
from bisect import bisect_left, insort
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit
from xml.sax.saxutils import escape

_END = "\U0010ffff"


class Bucket:
    def __init__(self):
        self._objects, self._keys, self._lock = {}, [], threading.Lock()

    def fill(self, objects):
        with self._lock:
            self._objects.update(objects)
            self._keys = sorted(self._objects)

    def answer(self, method, key, query, body):
        """The status and the body. Objects of one part are all that it takes."""
        with self._lock:
            if method == "PUT":
                if key not in self._objects:
                    insort(self._keys, key)
                self._objects[key] = body
            elif method == "DELETE":
                if self._objects.pop(key, None) is not None:
                    del self._keys[bisect_left(self._keys, key)]
            elif "list-type" in query:
                return 200, f"<ListBucketResult>{''.join(self._page(query))}</ListBucketResult>".encode()
            elif "uploads" in query and method == "GET":
                return 200, b"<ListMultipartUploadsResult/>"
            elif key:
                return (
                    (200, self._objects[key])
                    if key in self._objects
                    else (404, b"<Error><Code>NoSuchKey</Code></Error>")
                )
            return 200, b""

    def _page(self, query):
        prefix, room = query.get("prefix", ""), int(query.get("max-keys", 1000))
        start = bytes.fromhex(query.get("continuation-token", "")).decode()
        start = start or max(prefix, query.get("start-after", "") + "\0")
        while (place := bisect_left(self._keys, start)) < len(self._keys) and self._keys[place].startswith(prefix):
            if (room := room - 1) < 0:
                yield "<IsTruncated>true</IsTruncated>"
                yield f"<NextContinuationToken>{start.encode().hex()}</NextContinuationToken>"
                return
            key = self._keys[place]
            folder, slash, _ = key.removeprefix(prefix).partition("/")
            if slash and "delimiter" in query:
                yield f"<CommonPrefixes><Prefix>{escape(prefix + folder)}/</Prefix></CommonPrefixes>"
                start = f"{prefix}{folder}/{_END}"
            else:
                facts = f"<Size>{len(self._objects[key])}</Size><LastModified>2026-01-01T00:00:00Z</LastModified>"
                yield f'<Contents><Key>{escape(key)}</Key>{facts}<ETag>"{hash(self._objects[key])}"</ETag></Contents>'
                start = key + "\0"
        yield "<IsTruncated>false</IsTruncated>"


@contextmanager
def memory_store(host):
    """Yields the bucket, which answers to any name and any keys, and its endpoint."""
    bucket = Bucket()

    class Handler(BaseHTTPRequestHandler):
        protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

        def serve(self):
            url, body = urlsplit(self.path), self.rfile.read(int(self.headers.get("Content-Length", 0)))
            key, query = unquote(url.path[1:].partition("/")[2]), dict(parse_qsl(url.query, keep_blank_values=True))
            status, answer = bucket.answer(self.command, key, query, body)
            self.send_response_only(status)
            self.send_header("Content-Length", str(len(answer)))
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else answer)

        do_GET = do_HEAD = do_PUT = do_DELETE = serve

    with ThreadingHTTPServer((host, 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield bucket, f"http://{host}:{server.server_port}"
        finally:
            server.shutdown()
