"""Azure Blob Storage on loopback: Microsoft's emulator Azurite, and a stand-in for the service that issues tokens."""

import base64
import json
import ssl
import threading
import uuid
from contextlib import contextmanager
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs

import jwt
from azure.storage.blob import generate_container_sas

from backup.restore.scratch import free_ports
from backup.store.azure.client import call
from backup.store.settings import Settings
from common.system import CLOCK
from sandbox import tools
from tests.support.s3 import running
from tests.support.waiting import eventually

ACCOUNT = "testaccount"
KEY = base64.b64encode(b"the key of the test account".ljust(64, b".")).decode()


class Azurite:
    def __init__(self, endpoint, ca=""):
        self.endpoint = endpoint
        self.ca = ca

    def new_container(self):
        """The settings that lead to a new, empty container."""
        name = f"container-{uuid.uuid4().hex[:12]}"
        settings = Settings(name, self.endpoint, credentials=(ACCOUNT, KEY, ""), ca=self.ca, account=ACCOUNT)
        with call(settings) as service:
            service.create_container(name)
        return settings


def sas(container, permission="rwdl", lifetime=timedelta(hours=1)):
    return generate_container_sas(ACCOUNT, container, KEY, permission=permission, expiry=CLOCK.now() + lifetime)


@contextmanager
def azurite(directory, host="127.0.0.1", port=0, certificate=None):
    """With `certificate`, a file that also has the key, it serves TLS and takes tokens."""
    port = port or free_ports(1)[0]
    command = [*tools.azurite(), "--disableTelemetry", "--silent", "--disableProductStyleUrl", "--skipApiVersionCheck"]
    command += ["--blobHost", host.strip("[]"), "--blobPort", str(port), "--location", directory]
    if certificate:
        command += ["--cert", certificate, "--key", certificate, "--oauth", "basic"]
    with running(command, directory, {"AZURITE_ACCOUNTS": f"{ACCOUNT}:{KEY}"}):
        eventually(lambda: "successfully listens" in (directory / "log").read_text())
        ca = certificate.read_text().partition("-----BEGIN PRIVATE")[0] if certificate else ""
        yield Azurite(f"http{'s' * bool(certificate)}://{host}:{port}/{ACCOUNT}", ca)


@contextmanager
def authority(certificate, accepted):
    """Yields the address of a service that gives a token for the assertion `accepted`, as Microsoft Entra ID does."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            form = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())
            is_known = form["client_assertion"] == [accepted]
            answer = {"access_token": _token(), "expires_in": 3600, "token_type": "Bearer"}
            body = json.dumps(answer if is_known else {"error": "invalid_client", "error_description": "no match"})
            self.send_response_only(200 if is_known else 401)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body.encode())

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"https://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def _token():
    """Azurite checks these claims, and not the signature."""
    now = int(CLOCK.now().timestamp())
    claims = {"iat": now - 60, "nbf": now - 60, "exp": now + 3600, "oid": str(uuid.uuid4()), "tid": str(uuid.uuid4())}
    return jwt.encode(claims | {"iss": "https://sts.windows.net/test/", "aud": "https://storage.azure.com"}, KEY)


if __name__ == "__main__":
    tools.azurite()
