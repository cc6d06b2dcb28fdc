"""S3 on loopback: moto, MinIO, and a proxy that makes either misbehave."""

import ipaddress
import logging
import os
import socketserver
import ssl
import subprocess
import threading
import uuid
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import timedelta
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import boto3
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from moto.server import ThreadedMotoServer

from backup.restore.scratch import free_ports
from backup.store.s3 import Settings
from common.units import now
from sandbox import tools
from tests.support.waiting import eventually

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
KEY_ID, SECRET = "test-key-id", "test-secret-key"


class S3:
    def __init__(self, endpoint):
        self.endpoint = endpoint
        keys = {"aws_access_key_id": KEY_ID, "aws_secret_access_key": SECRET}
        self.client = boto3.client("s3", "us-east-1", endpoint_url=endpoint, **keys)

    def new_bucket(self):
        """The settings that lead to a new, empty bucket."""
        name = f"bucket-{uuid.uuid4().hex[:12]}"
        self.client.create_bucket(Bucket=name)
        return Settings(name, self.endpoint, credentials=(KEY_ID, SECRET, ""))


@contextmanager
def moto():
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    try:
        yield S3(f"http://127.0.0.1:{server.get_host_and_port()[1]}")
    finally:
        server.stop()


@contextmanager
def minio(directory):
    address = f"127.0.0.1:{free_ports(1)[0]}"
    environment = {
        "HOME": str(directory),
        "MINIO_ROOT_USER": KEY_ID,
        "MINIO_ROOT_PASSWORD": SECRET,
        "MINIO_BROWSER": "off",
        "MINIO_UPDATE": "off",
        "MINIO_DOMAIN": "localhost",
    }
    command = [tools.programs() / "minio", "server", "--quiet", f"--address={address}", directory / "data"]
    process = subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL)

    def serves():
        connection = HTTPConnection(address, timeout=2)
        try:
            connection.request("GET", "/minio/health/cluster")
            return connection.getresponse().status == 200
        except OSError:
            return False
        finally:
            connection.close()

    try:
        eventually(serves)
        yield S3(f"http://{address}")
    finally:
        process.kill()
        process.wait()


@dataclass
class Proxy:
    """`rule(request)` returns None to pass it on, (status, code, *headers) to refuse it, "hang" or "cut".

    Bytes are the body of a 200.
    """

    port: int = 0
    rule: object = lambda request: None
    seen: list = field(default_factory=list)

    @property
    def endpoint(self):
        return f"http://127.0.0.1:{self.port}"


@contextmanager
def proxy(s3, certificate=None):
    """`certificate` is a file with a certificate and its key, to serve TLS."""
    state, ending = Proxy(), threading.Event()

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def relay(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            state.seen.append(self)
            verdict = state.rule(self)
            if verdict == "hang":
                self.close_connection = True
                ending.wait()
            elif isinstance(verdict, bytes):
                self.answer(200, (), verdict)
            elif isinstance(verdict, tuple):
                self.answer(
                    verdict[0],
                    verdict[2:],
                    (f"<Error><Code>{verdict[1]}</Code></Error>" if verdict[1] else "<html/>").encode(),
                )
            else:
                upstream = HTTPConnection(s3.endpoint.removeprefix("http://"))
                upstream.request(self.command, self.path, body, dict(self.headers))
                reply = upstream.getresponse()
                self.answer(reply.status, reply.getheaders(), reply.read(), cut=verdict == "cut")
                upstream.close()

        do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

        def answer(self, status, headers, body, cut=False):
            self.send_response_only(status)
            for name, value in headers:
                if name.lower() not in ("content-length", "transfer-encoding", "connection"):
                    self.send_header(name, value)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            if self.command != "HEAD":
                self.wfile.write(body[: len(body) // 2] if cut else body)
            self.close_connection = cut

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    if certificate:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate)
        server.socket = context.wrap_socket(server.socket, server_side=True)
    state.port = server.server_port
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    try:
        yield state
    finally:
        ending.set()
        server.shutdown()
        server.server_close()


@contextmanager
def dripping(head=b"", drop=b"x", pause=10.0, host="127.0.0.1", certificate=None):
    """A store that answers with `head`, and then sends a `drop` after each pause. It reads a request as slowly."""
    ending = threading.Event()

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with suppress(OSError):
                server.requests.append(self.request.recv(4096))
                self.request.sendall(head)
                self.request.settimeout(5)
                while drop is not None and not ending.wait(pause):
                    self.request.sendall(drop) if drop else self.request.recv(4096)

    class Server(socketserver.ThreadingTCPServer):
        daemon_threads, request_queue_size = True, 1024

    with Server((host, 0), Handler) as server:
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        server.requests = []
        server.endpoint = f"http{'s' * bool(certificate)}://{host}:{server.server_address[1]}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            ending.set()
            server.shutdown()


def self_signed(path):
    """Writes a certificate for 127.0.0.1 with its key, and returns the certificate."""
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=store")
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now() - timedelta(1), now() + timedelta(1))
    address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    ca = builder.add_extension(address, False).sign(key, hashes.SHA256()).public_bytes(Encoding.PEM)
    path.write_bytes(ca + key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
    return ca.decode()
