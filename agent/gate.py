"""The start gate: the init container that decides whether etcd may start on this volume.

Data of the current epoch passes at once, with no call to anyone. Anything else waits, and says over HTTP
what it found, until the cluster controller has put a permit on this very Pod.
What only a waiting gate needs is imported late, to keep an ordinary start quick.
"""

import os
import signal
import time
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

from agent.tools import PodTools, Tools
from agent.volume import Volume, read_marker, write_marker
from common.api.names import METRICS_PORT, VOLUME_PATH
from common.gate import (
    CONFIG_PATH,
    PERMIT_PATH,
    PRESENTS_SECRET,
    SEED_PATH,
    TLS_PATH,
    DataDirMarker,
    GateConfig,
    GateStatus,
    Permit,
    cluster_of,
)

_RETRY_SECONDS = 15


class _Failure(NamedTuple):
    epoch: str = ""
    cause: str = ""
    time: float = 0
    damaged: bool = False
    no_vote: bool = False


class Gate:
    def __init__(self, volume: Volume, name: str, pod_uid: str, tools: Tools, namespace: str = "") -> None:
        self._cluster = namespace and f"{namespace}/{name.rpartition('-')[0]}"
        self._volume = volume
        self._name = name
        self._pod_uid = pod_uid
        self._tools = tools
        self._failure = _Failure()
        self._position: tuple[int, int] | None = None
        self._joined: Permit | None = None

    def attempt(self, config: GateConfig, permit: Permit | None) -> GateStatus | None:
        """Returns None when the member may start, and otherwise what the gate has found."""
        volume = self._volume
        current = DataDirMarker(config.lineage, config.epoch)
        if config.epoch and read_marker(volume.staged) == current:
            volume.swap()
        if self._name in config.adopting.split(",") and self._holds_unmarked_own_data():
            write_marker(volume.data, current)
        disk = volume.contents()
        marker = read_marker(volume.data)
        route_fault = None
        if disk == "empty" and any(old.is_foreign_to(current) for old in volume.set_aside()):
            disk = "foreign"
        other_cluster = self._other_cluster(config) if disk == "data" else ""
        if config.epoch and not (config.next_epoch or config.copied):
            if disk == "data" and marker == current and not other_cluster:
                volume.tidy(config.settled)
                return None
            may_join = disk == "empty" and permit and (permit.source, permit.epoch) == ("join", config.epoch)
            if permit and may_join and (route_fault := self._route_fault(permit)) is None:
                volume.start_empty(current)
                self._joined = permit
                return None
        foreign = disk == "foreign" or (disk == "data" and marker and marker.is_foreign_to(current))
        if permit and permit.epoch == config.next_epoch and not foreign:
            self._keep_building(config, permit)
        if config.survey and disk == "data" and self._position is None:
            self._position = self._tools.log_position()
        staged = read_marker(volume.staged)
        marker = marker if marker and disk == "data" else DataDirMarker("", "")
        term, index = self._position or (0, 0)
        adoptable = disk == "foreign" and self._holds_unmarked_own_data()
        failure = self._failure  # read once, because the builder thread may replace it at any moment
        return GateStatus(
            pod_uid=self._pod_uid,
            epoch_seen=config.epoch,
            next_epoch_seen=config.next_epoch,
            disk=disk,
            lineage=marker.lineage,
            epoch=marker.epoch,
            log_term=term,
            log_index=index,
            damaged=self._position == (0, 0) or failure.damaged,
            no_vote=failure.no_vote,
            staged=staged.epoch if staged else "",
            building=self._tools.is_busy() and volume.has_work,
            error=route_fault or (failure.cause if failure.epoch == config.next_epoch else ""),
            copied_from=other_cluster,
            adoptable=adoptable,
            peer_tls="" if config.epoch else volume.peer_tls(),
            series=volume.series() if adoptable else "",
        )

    def finish(self) -> None:
        """What is left to do once the member may start."""
        if self._joined and self._joined.client_url:
            from agent.catch_up import catch_up

            catch_up(self._volume, self._name, self._joined)

    def _holds_unmarked_own_data(self) -> bool:
        volume = self._volume
        return volume.has_log and not read_marker(volume.data) and self._cluster in map(cluster_of, volume.peer_urls())

    def _route_fault(self, permit: Permit) -> str | None:
        """None once every route has worked. It is empty while it is too early to tell."""
        return self._tools.route_fault(permit.external_peers) if permit.external_peers else None

    def _other_cluster(self, config: GateConfig) -> str:
        """Which other cluster the data belongs to. A copy of a namespace has the gate's config too, so ask the data."""
        clusters = set(map(cluster_of, self._volume.peer_urls())) if self._cluster else set()
        if config.joining:  # a learner's data names the source's members before it names itself
            clusters = {name for name in clusters if name.partition("/")[0] != self._cluster.partition("/")[0]}
        return "" if self._cluster in clusters else max(clusters, default="")

    def _keep_building(self, config: GateConfig, permit: Permit) -> None:
        backing_off = (
            self._failure.epoch == permit.epoch and self._tools.monotonic() < self._failure.time + _RETRY_SECONDS
        )
        staged = DataDirMarker(config.lineage, permit.epoch)
        if self._tools.is_busy() or backing_off or read_marker(self._volume.staged) == staged:
            return
        if self._volume.is_built_ahead(permit) and not self._volume.staged.exists():
            self._volume.drop_replaced(config.settled)
            self._volume.stage(self._volume.ahead(permit), staged)
            return
        self._volume.tidy(config.settled)
        # Build in the background, so that a cancelled restore does not keep the old data waiting.
        self._tools.in_background(lambda: self._build(config, permit))

    def _build(self, config: GateConfig, permit: Permit) -> None:
        from backup.restore.scratch import ScratchError

        try:
            self._tools.build(permit, config.lineage)
            self._failure = _Failure()
        except Exception as error:
            failure = _Failure(permit.epoch, str(error)[:500] or type(error).__name__, self._tools.monotonic())
            if permit.source == "survivor" and isinstance(error, ScratchError):
                failure = failure._replace(damaged=error.blames_the_data, no_vote=error.no_vote)
            self._failure = failure


def _serve(latest: list[GateStatus]) -> None:
    from agent.server import serve

    serve(
        METRICS_PORT, lambda path, _: (200 if path == "/gate" else 503, "".join(status.encode() for status in latest))
    )


def main() -> None:
    signal.signal(signal.SIGTERM, lambda *_: os._exit(1))  # PID 1 has no default handler for it
    name = os.environ["POD_NAME"]
    volume = Volume(Path(VOLUME_PATH))
    tools = PodTools(volume, name, Path(SEED_PATH))
    gate = Gate(volume, name, os.environ["POD_UID"], tools, os.environ.get("MEMBER_NAMESPACE", ""))
    latest: list[GateStatus] = []
    while True:
        config = GateConfig.decode(Path(CONFIG_PATH, "orders").read_text())
        permit = Path(PERMIT_PATH, "permit").read_text()
        status = gate.attempt(config, Permit.decode(permit) if permit else None)
        if status is None:
            latest.clear()  # the volume is about to be empty no more
            volume.link_peer_certificate(Path(TLS_PATH, "peer") if PRESENTS_SECRET in os.environ else None)
            gate.finish()
            print(f"etcd may start, in epoch {config.epoch}.", flush=True)
            return
        if latest != [status]:
            print(f"Waiting for the operator: {status.encode()}", flush=True)
            first = not latest
            latest[:] = [status]
            if first:
                _serve(latest)
            if first and config.copied:  # a standby's gate has the time now, and its build will be outage
                import_module("backup.restore.seed")
                import_module("backup.store.s3.downloads")
        time.sleep(0.1)


if __name__ == "__main__":
    main()
