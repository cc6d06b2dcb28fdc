"""A full backup: etcd's snapshot stream through SHA-256, zstd and age into S3, with no temporary file."""

import threading
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import chain
from typing import Any

import grpc
from aetcd import rpc
from aetcd.rpc import rpc_pb2

from backup.catalog.location import Location
from backup.errors import BackupError
from backup.format.checksum import Checksum
from backup.format.envelope import CHUNK
from backup.format.layout import UNKNOWN, Fingerprint, Manifest, Reason, auth_state, backup_name, snapshot_key
from common.etcd.client import MAX_REPLY, TIMEOUT, Endpoint, Metadata
from common.units import now

DEADLINE = 1800  # seconds; an open snapshot pins the database's pages, so it grows meanwhile
HASH_TIMEOUT = 120
MAX_HASHED = 2**30  # a member applies no writes while it hashes its database
_STALL = 60  # seconds without a byte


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

    def __init__(self, endpoint: Endpoint, login: Metadata = ()) -> None:
        # This option reads the stream on the calling thread, which saves a hand-over for each 32 KiB.
        options = (("SingleThreadedUnaryStream", 1), ("grpc.max_receive_message_length", MAX_REPLY))
        self._channel = endpoint.sync_channel(options)
        self._member = rpc.MaintenanceStub(self._channel)
        self._login = login
        self._cancelled = ""
        self._done = threading.Event()
        self._received = 0

    def cancel(self, why: str = "it was cut short") -> None:
        self._cancelled = self._cancelled or why
        self._channel.close()

    def take(self, location: Location, origin: Origin) -> Manifest:
        threading.Thread(target=self._watch_for_stall, daemon=True).start()
        try:
            manifest = self._upload(location, origin)
        except (grpc.RpcError, ValueError) as error:  # grpc raises the second on a closed channel
            cause, code = (error.details(), error.code().name) if isinstance(error, grpc.RpcError) else (error, 0)
            raise BackupError(f"the snapshot failed: {self._cancelled or cause}", code, "Snapshot") from None
        finally:
            self._done.set()
            self._channel.close()
        if self._cancelled:  # whoever cancelled may already be changing the cluster
            raise BackupError(f"the snapshot failed: {self._cancelled}")
        location.store.put(location.manifest_key(manifest), manifest.dump())
        return manifest

    def _upload(self, location: Location, origin: Origin) -> Manifest:
        auth, before = self._auth(), self._status()
        stream = self._member.Snapshot(rpc.SnapshotRequest(), timeout=DEADLINE, metadata=self._login)
        first = next(stream, None)
        if first is None:
            raise BackupError("the snapshot failed: etcd sent nothing")
        # etcd fixed the snapshot's state between `before` and `after`.
        after, time = self._status(), now()
        if auth != UNKNOWN and auth != self._auth():
            auth = UNKNOWN
        leases, hashing = self._leases(), None
        if origin.drilled or before.dbSizeInUse <= MAX_HASHED:
            request = rpc.HashKVRequest(revision=before.header.revision)
            hashing = self._member.HashKV.future(request, HASH_TIMEOUT, self._login)
        if origin.after and time < origin.after:  # a clock that went back must not make the newest look older
            time = (origin.after + timedelta(seconds=1)).replace(microsecond=time.microsecond)  # names must differ
        name = backup_name(time)
        file = f"{name}.db{location.keys.suffix}"
        checksum, stored, locked_until = Checksum(), 0, location.store.settings.protection.locked_until()

        def checked() -> Iterator[bytes]:
            for chunk in _prefetched(self._chunks(chain([first], stream))):
                checksum.update(chunk)
                yield chunk
            self._done.set()
            if not checksum.intact:
                raise BackupError("the snapshot failed: the stream does not match the checksum that etcd sent")

        def count(data: bytes) -> None:
            nonlocal stored
            stored += len(data)
            write(data)

        with location.store.upload(snapshot_key(location.root, origin.timeline, file)) as write:
            try:
                location.keys.seal(checked(), count)
            finally:
                stream.cancel()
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

    def _status(self) -> Any:
        return self._member.Status(rpc.StatusRequest(), timeout=TIMEOUT, metadata=self._login)

    def _auth(self) -> str:
        if self._status().leader:  # etcd answers this through its Raft log
            with suppress(grpc.RpcError):
                request = rpc_pb2.AuthStatusRequest()
                return auth_state(rpc.AuthStub(self._channel).AuthStatus(request, TIMEOUT, self._login))
        return UNKNOWN

    def _leases(self) -> int | None:
        with suppress(grpc.RpcError):
            request = rpc_pb2.LeaseLeasesRequest()
            return len(rpc.LeaseStub(self._channel).LeaseLeases(request, TIMEOUT, self._login).leases)
        return None

    def _chunks(self, replies: Iterable[Any]) -> Iterator[bytes]:
        blobs, size = [], 0
        for reply in replies:
            blobs.append(blob := reply.blob)
            self._received += 1
            if (size := size + len(blob)) >= CHUNK:
                yield b"".join(blobs)
                blobs, size = [], 0
        yield b"".join(blobs)

    def _watch_for_stall(self) -> None:
        seen = -1
        while not self._done.wait(_STALL):
            if seen == self._received:
                self.cancel(f"no data moved for {_STALL} s")
            seen = self._received


def _fingerprint(hashing: Any, revision: int) -> Fingerprint | None:
    with suppress(grpc.RpcError, grpc.FutureCancelledError):  # the revision may be compacted; the hash is optional
        return Fingerprint.of(hashing.result(), revision)
    return None


def _prefetched(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """Fetch the next chunk on another thread while the caller works on this one."""
    pool = ThreadPoolExecutor(1)
    try:
        coming = pool.submit(next, chunks, None)
        while (chunk := coming.result()) is not None:
            coming = pool.submit(next, chunks, None)
            yield chunk
    finally:
        pool.shutdown(wait=False)
