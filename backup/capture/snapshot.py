"""A full backup: etcd's snapshot stream through SHA-256, zstd and age into S3, with no temporary file."""

from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import chain

from aetcd import rpc
from aetcd.rpc import rpc_pb2
from google.protobuf.message import Message

from backup.catalog.location import Location
from backup.errors import BackupError
from backup.format.checksum import Checksum
from backup.format.layout import UNKNOWN, Fingerprint, Manifest, Reason, auth_state, backup_name, snapshot_key
from common.etcd.client import TIMEOUT
from common.etcd.endpoint import Endpoint, Metadata
from common.etcd.errors import EtcdError
from common.ports import Dialer, Reply

DEADLINE = 1800  # seconds; an open snapshot pins the database's pages, so it grows meanwhile
HASH_TIMEOUT = 120
MAX_HASHED = 2**30  # a member applies no writes while it hashes its database
_CANCELLED = "it was cut short"


@dataclass(frozen=True)
class Origin:
    """Where the backup belongs, and why it is taken."""

    timeline: str
    reason: Reason = "request"
    answers: tuple[str, ...] = ()
    continuous: bool = False
    after: datetime | None = None
    """The time of the previous backup in whole seconds, or that of the timeline's beginning."""
    lagging: bool = False
    drilled: bool = False
    """Record etcd's hash, however large the database is."""


class Snapshot:
    """`take` blocks; `cancel`, from any thread, makes it fail at once."""

    def __init__(self, dialer: Dialer, endpoint: Endpoint, login: Metadata = ()) -> None:
        self._channel = dialer.dial_blocking(endpoint)
        self._login = login
        self._cancelled = False

    def cancel(self) -> None:
        self._cancelled = True
        self._channel.close()

    def take(self, location: Location, origin: Origin) -> Manifest:
        try:
            manifest = self._upload(location, origin)
        except EtcdError as error:
            cause = _CANCELLED if self._cancelled else str(error).removeprefix(f"{error.operation}: ")
            raise BackupError(f"the snapshot failed: {cause}", error.code, "Snapshot") from None
        finally:
            self._channel.close()
        if self._cancelled:  # whoever cancelled may already be changing the cluster
            raise BackupError(f"the snapshot failed: {_CANCELLED}")
        location.store.put(location.manifest_key(manifest), manifest.dump())
        return manifest

    def _upload(self, location: Location, origin: Origin) -> Manifest:
        auth = self._auth()
        before = self._status()
        stream = self._channel.snapshot(DEADLINE, self._login)
        first = next(stream, None)
        if first is None:
            raise BackupError("the snapshot failed: etcd sent nothing")
        # etcd fixed the snapshot's state between `before` and `after`.
        after = self._status()
        time = location.clock.now()
        if auth != UNKNOWN and auth != self._auth():
            auth = UNKNOWN
        leases = self._leases()
        hashing = None
        if origin.drilled or before.dbSizeInUse <= MAX_HASHED:
            request = rpc.HashKVRequest(revision=before.header.revision)
            hashing = self._channel.start(request, rpc.HashKVResponse, HASH_TIMEOUT, self._login)
        if origin.after and time < origin.after:  # a clock that went back must not make the newest look older
            time = (origin.after + timedelta(seconds=1)).replace(microsecond=time.microsecond)  # names must differ
        name = backup_name(time)
        file = f"{name}.db{location.keys.suffix}"
        checksum = Checksum()
        stored = 0
        locked_until = location.store.settings.protection.locked_until(location.clock.now())

        def checked() -> Iterator[bytes]:
            for chunk in chain([first], stream):
                checksum.update(chunk)
                yield chunk
            if not checksum.intact:
                raise BackupError("the snapshot failed: the stream does not match the checksum that etcd sent")

        def count(data: bytes) -> None:
            nonlocal stored
            stored += len(data)
            write(data)

        with location.store.upload(snapshot_key(location.root, origin.timeline, file)) as write:
            location.keys.seal(checked(), count)
        return Manifest(
            name=name,
            file=file,
            time=time,
            reason=origin.reason,
            answers=origin.answers,
            timeline=origin.timeline,
            cluster_id=f"{before.header.cluster_id:x}",
            etcd_version=before.version[:32],
            revision=before.header.revision,
            revision_at_most=after.header.revision,
            size=checksum.size,
            stored_size=stored,
            sha256=checksum.of_file,
            recipient=location.keys.recipient,
            continuous=origin.continuous,
            fingerprint=_fingerprint(hashing, before.header.revision) if hashing else None,
            lagging=origin.lagging,
            auth=auth,
            leases=leases,
            locked_until=locked_until,
        )

    def _call(self, request: Message, reply: type[Reply]) -> Reply:
        return self._channel.start(request, reply, TIMEOUT, self._login).result()

    def _status(self) -> rpc.StatusResponse:
        return self._call(rpc.StatusRequest(), rpc.StatusResponse)

    def _auth(self) -> str:
        if self._status().leader:  # etcd answers this through its Raft log
            with suppress(EtcdError):
                return auth_state(self._call(rpc_pb2.AuthStatusRequest(), rpc_pb2.AuthStatusResponse))
        return UNKNOWN

    def _leases(self) -> int | None:
        with suppress(EtcdError):
            return len(self._call(rpc_pb2.LeaseLeasesRequest(), rpc_pb2.LeaseLeasesResponse).leases)
        return None


def _fingerprint(hashing: Future[rpc.HashKVResponse], revision: int) -> Fingerprint | None:
    with suppress(EtcdError):  # the revision may be compacted; the hash is optional
        return Fingerprint.of(hashing.result(), revision)
    return None
