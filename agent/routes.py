"""Before a member joins an etcd that is not ours: can it reach each peer, can each reach it, and do they trust it?

Raft works with a route in one direction, so a healthy learner would prove nothing. Snapshots and lease renewals need
the other. The peers dial a learner from the moment that it is added, so the gate only has to listen.
"""

import socket
import ssl
import threading
import time
from datetime import UTC, datetime, timedelta
from email.message import Message
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from pathlib import Path
from urllib.parse import urlsplit

from agent.server import serve
from agent.volume import Volume
from common.api.names import PEER_PORT
from common.gate import TLS_PATH

_PATIENCE = 10  # a new Pod's name takes a moment to resolve


class Routes:
    def __init__(self, scheme: str, volume: Volume, tls: Path = Path(TLS_PATH), port: int = PEER_PORT) -> None:
        self._started = time.monotonic()
        self._callers = set[str]()
        self._refusal = ""
        self._dialled: dict[str, str | None] = {}
        """By URL: why it was not reached, or None once it was."""
        self._client: ssl.SSLContext | None
        self._server: ssl.SSLContext | None
        self._client, self._server = _contexts(tls, volume) if scheme == "https" else (None, None)
        serve(port, self._answer, self._accept)

    def fault(self, peers: str) -> str | None:
        """None once every route has worked. It is empty while it is too early to tell."""
        urls = {id: url for id, _, url in (pair.partition("=") for pair in peers.split(","))}
        for url in set(urls.values()) - self._dialled.keys():
            self._dialled[url] = "timed out"
            threading.Thread(target=self._dial, args=(url,), daemon=True).start()
        faults = [f"it cannot reach {url} ({cause})" for url in urls.values() if (cause := self._dialled[url])]
        cause = self._refusal or f"no call has come in on port {PEER_PORT}"
        faults += [f"{url} does not reach it ({cause})" for id, url in urls.items() if id not in self._callers]
        return None if not faults else faults[0][:500] if time.monotonic() > self._started + _PATIENCE else ""

    def _dial(self, url: str) -> None:
        address = urlsplit(url).netloc
        while self._dialled[url]:
            peer = (
                HTTPSConnection(address, timeout=3, context=self._client)
                if self._client
                else HTTPConnection(address, timeout=3)
            )
            try:
                peer.request("GET", "/version")
                status = peer.getresponse().status
                self._dialled[url] = None if status == 200 else f"it answers {status}"
            except (OSError, HTTPException) as error:
                self._dialled[url] = _cause(error)
            peer.close()
            time.sleep(0.5)

    def _accept(self, connection: socket.socket) -> socket.socket | None:
        try:
            return self._server.wrap_socket(connection, server_side=True) if self._server else connection
        except OSError as error:
            self._refusal = _cause(error)
            return None

    def _answer(self, _: str, headers: Message) -> tuple[int, str]:
        self._callers.add(headers.get("X-Server-From", ""))
        return 503, "starting"  # 403 or 410 would tell the caller that it has been removed, and it would exit


def _cause(error: Exception) -> str:
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"we do not accept the source's peer certificate: {error.verify_message}"
    if isinstance(error, ssl.SSLError | ConnectionResetError | BrokenPipeError):
        return "the source breaks the connection off, as it does if it does not accept our peer certificate"
    return getattr(error, "strerror", None) or str(error)


def _contexts(tls: Path, volume: Volume) -> tuple[ssl.SSLContext, ssl.SSLContext]:
    """For dialling and for listening, as etcd will have them."""
    client = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    server = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    if not (tls / "peer").exists():
        client.check_hostname = False
        client.verify_mode = ssl.CERT_NONE
        volume.work.mkdir(exist_ok=True)
        (file := volume.work / "self-signed.pem").write_bytes(_self_signed())
        server.load_cert_chain(file)
        file.unlink()
        return client, server
    for context in (client, server):
        context.load_cert_chain(tls / "peer/tls.crt", tls / "peer/tls.key")
        context.load_verify_locations(tls / "peer-ca/ca.crt")
        context.verify_mode = ssl.CERT_REQUIRED
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    return client, server


def _self_signed() -> bytes:
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes
    from cryptography.hazmat.primitives.asymmetric import ec
    from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name.from_rfc4514_string("O=etcd")
    now = datetime.now(UTC)
    certificate = x509.CertificateBuilder(name, name, key.public_key(), 1, now, now + timedelta(days=365))
    pem = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    return pem + certificate.sign(key, hashes.SHA256()).public_bytes(Encoding.PEM)
