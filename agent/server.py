"""A waiting gate's HTTP servers."""

import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any


def serve(
    port: int,
    answer: Callable[[str, Message], tuple[int, str]],
    wrap: Callable[[socket.socket], socket.socket | None] = lambda connection: connection,
) -> None:
    """`answer` takes a path and the headers. `wrap` can put TLS on a connection, or refuse it."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            code, text = answer(self.path, self.headers)
            self.send_response(code)
            self.end_headers()
            self.wfile.write(text.encode())

        def log_message(self, *_: object) -> None:
            pass

    class Server(ThreadingHTTPServer):
        def finish_request(self, connection: Any, address: Any) -> None:
            connection.settimeout(10)
            if wrapped := wrap(connection):
                with wrapped, suppress(OSError):
                    super().finish_request(wrapped, address)

    # The server must not bind the socket itself, because it would look up its own host name first.
    server = Server(("", port), Handler, bind_and_activate=False)
    dual = socket.has_dualstack_ipv6()
    server.socket = socket.create_server(
        ("", port), family=socket.AF_INET6 if dual else socket.AF_INET, dualstack_ipv6=dual
    )
    threading.Thread(target=server.serve_forever, daemon=True).start()
