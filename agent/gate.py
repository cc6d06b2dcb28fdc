"""The start gate: the init container that decides whether etcd may start on this volume.

Data of the current epoch passes at once, with no call to anyone. Anything else waits, and says over HTTP
what it found, until the cluster controller has put a permit on this very Pod.
What only a waiting gate needs is imported late, to keep an ordinary start quick.
"""

import os
import signal
import threading
import time
from pathlib import Path
from typing import NamedTuple

from agent.volume import Volume, read_mark
from common.gate import ORDERS_PATH, PERMIT_PATH, SEED_PATH, Finding, Mark, Orders, Permit, home_of
from common.names import METRICS_PORT, VOLUME_PATH

_RETRY_SECONDS = 15
_NO_VOTE = "removed all voters"  # Raft's last words under --force-new-cluster


class _Failure(NamedTuple):
    epoch: str = ""
    cause: str = ""
    damaged: bool = False
    time: float = 0


class Gate:
    def __init__(self, volume: Volume, name: str, pod_uid: str, seed_secret: Path, namespace: str = "") -> None:
        self._home = namespace and f"{namespace}/{name.rpartition('-')[0]}"
        self._volume, self._name, self._pod_uid, self._seed_secret = volume, name, pod_uid, seed_secret
        self._builder = threading.Thread()
        self._failure = _Failure()
        self._position: tuple[int, int] | None = None

    def attempt(self, orders: Orders, permit: Permit | None) -> Finding | None:
        """None lets the member start."""
        volume, current = self._volume, Mark(orders.lineage, orders.epoch)
        if orders.epoch and read_mark(volume.staged) == current:
            volume.swap()
        disk, mark = volume.contents(), read_mark(volume.data)
        elsewhere = self._other_home() if disk == "data" else ""
        if orders.epoch and not orders.next_epoch:
            if disk == "data" and mark == current and not elsewhere:
                volume.tidy(orders.settled)
                return None
            if disk == "empty" and permit and (permit.source, permit.epoch) == ("join", orders.epoch):
                volume.start_empty(current)
                return None
        foreign = disk == "foreign" or (disk == "data" and mark and mark.is_foreign_to(current))
        if permit and permit.epoch == orders.next_epoch and not foreign:
            self._keep_building(orders, permit)
        if orders.survey and disk == "data" and self._position is None:
            from agent.wal import log_position

            self._position = log_position(volume.data)
        staged = read_mark(volume.staged)
        mark = mark if mark and disk == "data" else Mark("", "")
        term, index = self._position or (0, 0)
        failure = self._failure  # once, since the builder may be just about to fail
        return Finding(
            pod_uid=self._pod_uid,
            epoch_seen=orders.epoch,
            next_epoch_seen=orders.next_epoch,
            disk=disk,
            lineage=mark.lineage,
            epoch=mark.epoch,
            log_term=term,
            log_index=index,
            damaged=self._position == (0, 0) or failure.damaged,
            no_vote=_NO_VOTE in failure.cause,
            staged=staged.epoch if staged else "",
            building=self._builder.is_alive() and any(volume.work.glob("*")),
            error=failure.cause if failure.epoch == orders.next_epoch else "",
            home=elsewhere,
        )

    def _other_home(self) -> str:
        """A copy of a whole namespace brings its orders along, so only the data itself can tell."""
        homes = set(map(home_of, self._volume.peer_urls())) if self._home else set()
        return "" if self._home in homes else max(homes, default="")

    def _keep_building(self, orders: Orders, permit: Permit) -> None:
        resting = self._failure.epoch == permit.epoch and time.monotonic() < self._failure.time + _RETRY_SECONDS
        if self._builder.is_alive() or resting or read_mark(self._volume.staged) == Mark(orders.lineage, permit.epoch):
            return
        self._volume.tidy(orders.settled)
        # In a thread, so that a restore that is called off does not keep the old data waiting.
        self._builder = threading.Thread(target=self._build, args=(orders, permit), daemon=True)
        self._builder.start()

    def _build(self, orders: Orders, permit: Permit) -> None:
        from agent.build import build
        from common.damage import damage_in

        try:
            build(self._volume, self._name, permit, orders.lineage, self._seed_secret)
            self._failure = _Failure()
        except Exception as error:
            damaged = permit.source == "survivor" and bool(damage_in(str(error)) or _NO_VOTE in str(error))
            self._failure = _Failure(permit.epoch, str(error)[:500] or type(error).__name__, damaged, time.monotonic())


def _serve(said: list[Finding]) -> None:
    import socket
    from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            self.send_response(200 if self.path == "/gate" else 503)
            self.end_headers()
            self.wfile.write(said[0].encode().encode())

        def log_message(self, *_: object) -> None:
            pass

    # Not bound by the server itself, which would look up its own name first.
    server = ThreadingHTTPServer(("", METRICS_PORT), Handler, bind_and_activate=False)
    dual = socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if dual else socket.AF_INET
    server.socket = socket.create_server(("", METRICS_PORT), family=family, dualstack_ipv6=dual)
    threading.Thread(target=server.serve_forever, daemon=True).start()


def main() -> None:
    signal.signal(signal.SIGTERM, lambda *_: os._exit(1))  # process 1 has no default for it
    name, uid, namespace = os.environ["POD_NAME"], os.environ["POD_UID"], os.environ.get("MEMBER_NAMESPACE", "")
    gate = Gate(Volume(Path(VOLUME_PATH)), name, uid, Path(SEED_PATH), namespace)
    said: list[Finding] = []
    while True:
        orders = Orders.decode(Path(ORDERS_PATH, "orders").read_text())
        permit = Path(PERMIT_PATH, "permit").read_text()
        finding = gate.attempt(orders, Permit.decode(permit) if permit else None)
        if finding is None:
            print(f"etcd may start, in epoch {orders.epoch}.", flush=True)
            return
        if said != [finding]:
            print(f"Waiting for the operator: {finding.encode()}", flush=True)
            first = not said
            said[:] = [finding]
            if first:
                _serve(said)
        time.sleep(0.1)


if __name__ == "__main__":
    main()
