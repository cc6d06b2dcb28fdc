"""S3 on loopback: moto, MinIO, SeaweedFS, and a proxy that makes any of them misbehave."""

import base64
import ipaddress
import logging
import os
import re
import select
import socket
import socketserver
import ssl
import subprocess
import threading
import uuid
from contextlib import closing, contextmanager, suppress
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
from backup.store.settings import Settings
from common.system import CLOCK
from sandbox import tools
from tests.support.waiting import eventually

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
KEY_ID, SECRET, KMS_KEY = "test-key-id", "test-secret-key", "test-kms-key"


class S3:
    def __init__(self, endpoint):
        self.endpoint = endpoint
        keys = {"aws_access_key_id": KEY_ID, "aws_secret_access_key": SECRET}
        self.client = boto3.client("s3", "us-east-1", endpoint_url=endpoint, **keys)

    def new_bucket(self, lock=False):
        """The settings that lead to a new, empty bucket."""
        name = f"bucket-{uuid.uuid4().hex[:12]}"
        self.client.create_bucket(Bucket=name, **({"ObjectLockEnabledForBucket": True} if lock else {}))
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
def minio(directory, address="", **variables):
    address = address or f"127.0.0.1:{free_ports(1)[0]}"
    environment = {
        "MINIO_ROOT_USER": KEY_ID,
        "MINIO_ROOT_PASSWORD": SECRET,
        "MINIO_BROWSER": "off",
        "MINIO_UPDATE": "off",
        "MINIO_DOMAIN": "localhost",
        "MINIO_KMS_SECRET_KEY": f"{KMS_KEY}:{'A' * 43}=",
    }
    command = [tools.programs() / "minio", "server", "--quiet", f"--address={address}", directory / "data"]
    with running(command, directory, environment | variables):
        eventually(lambda: _serves(address, "/minio/health/cluster"))
        yield S3(f"http://{address}")


@contextmanager
def seaweedfs(directory):
    parts = ("master", "volume", "filer", "s3")
    ports = dict(zip((f"{part}.port{kind}" for part in parts for kind in ("", ".grpc")), free_ports(8), strict=True))
    command = [tools.conda("seaweedfs", ["seaweedfs 4.*"]) / "bin/weed", "server", "-s3", f"-dir={directory}"]
    command += ["-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-s3.port.iceberg=0"]
    command += ["-volume.max=1000", "-volume.minFreeSpace=0", "-master.volumeSizeLimitMB=64"]
    command += [f"-{flag}={port}" for flag, port in ports.items()]
    with running(command, directory, {"AWS_ACCESS_KEY_ID": KEY_ID, "AWS_SECRET_ACCESS_KEY": SECRET}):
        eventually(lambda: _serves(f"127.0.0.1:{ports['s3.port']}", "/healthz"))
        yield S3(f"http://127.0.0.1:{ports['s3.port']}")


@contextmanager
def running(command, home, environment):
    with (home / "log").open("w") as log:
        process = subprocess.Popen(command, cwd=home, env=environment | {"HOME": str(home)}, stdout=log, stderr=log)
    try:
        yield
    finally:
        process.kill()
        process.wait()


def _serves(address, path):
    with suppress(OSError), closing(HTTPConnection(address, timeout=2)) as connection:
        connection.request("GET", path)
        return connection.getresponse().status == 200
    return False


@dataclass
class Proxy:
    """`rule(request)` returns None to pass it on, (status, code, *headers) to refuse it, "hang" or "cut".

    A message may follow the code, after a colon. Bytes are the body of a 200. A function gets the store's reply
    before the client does.
    """

    host: str
    port: int = 0
    rule: object = lambda request: None
    seen: list = field(default_factory=list)

    @property
    def endpoint(self):
        return f"http://{self.host}:{self.port}"


@contextmanager
def proxy(s3, certificate=None, host="127.0.0.1", port=0):
    """`certificate` is a file with a certificate and its key, to serve TLS."""
    state, ending = Proxy(host), threading.Event()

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
                code, _, message = verdict[1].partition(": ")
                error = f"<Error><Code>{code}</Code><Message>{message}</Message></Error>" if code else "<html/>"
                self.answer(verdict[0], verdict[2:], error.encode())
            else:
                upstream = HTTPConnection(s3.endpoint.removeprefix("http://"))
                upstream.request(self.command, re.sub("^http://[^/]*", "", self.path), body, dict(self.headers))
                reply = upstream.getresponse()
                if callable(verdict):
                    verdict(reply)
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

    server = ThreadingHTTPServer((host, port), Handler)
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
def tunnel(port, login):
    """Yields the port of a proxy that asks for a login, and leads every CONNECT to `port` on loopback."""

    class Handler(BaseHTTPRequestHandler):
        def do_CONNECT(self):
            allowed = self.headers["Proxy-Authorization"] == f"Basic {base64.b64encode(login.encode()).decode()}"
            self.send_response_only(200 if allowed else 407)
            self.end_headers()
            if not allowed:
                return
            with suppress(OSError), socket.create_connection(("127.0.0.1", port)) as upstream:
                other = {self.connection: upstream, upstream: self.connection}
                while True:
                    source = select.select(list(other), [], [])[0][0]
                    data = source.recv(2**16)
                    if not data:
                        return
                    other[source].sendall(data)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()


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


def self_signed(path, *names):
    """Writes a certificate for 127.0.0.1 and these names with its key, and returns the certificate."""
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=store")
    builder = x509.CertificateBuilder(
        name, name, key.public_key(), 1, CLOCK.now() - timedelta(1), CLOCK.now() + timedelta(1)
    )
    address = x509.SubjectAlternativeName(
        [x509.IPAddress(ipaddress.ip_address("127.0.0.1")), *map(x509.DNSName, names)]
    )
    ca = builder.add_extension(address, False).sign(key, hashes.SHA256()).public_bytes(Encoding.PEM)
    path.write_bytes(ca + key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
    return ca.decode()
