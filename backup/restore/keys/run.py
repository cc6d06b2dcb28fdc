"""A whole attempt at a key restore: compare the point with the keys as they were found, check the room, and write."""

from collections.abc import Callable
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

from backup.errors import BackupRefused
from backup.restore.keys.diff import diff
from backup.restore.keys.writer import Writer, batches
from backup.restore.plan import KeyCounts, RestorePlan, VerifyResult
from backup.store.port import Downloads
from common.api.key_request import KeyRequest
from common.errors import OperatorError, PermanentError
from common.etcd.client import Client
from common.etcd.endpoint import Access, Endpoint
from common.ports import Clock, Dialer
from common.units import format_bytes

_SLACK = 2  # etcd's pages can be half empty


class JobPorts(NamedTuple):
    clock: Clock
    downloads: Downloads
    etcd: Dialer


async def restore_keys(
    plan: RestorePlan, directory: Path, ports: JobPorts, show: Callable[[KeyCounts], None]
) -> VerifyResult:
    counts, result = KeyCounts(), VerifyResult()
    try:
        await _restore(plan, directory, ports, counts, show)
    except (OperatorError, OSError) as error:
        result = VerifyResult(error=str(error)[:1000], final=isinstance(error, PermanentError | OSError))
    return result.model_copy(update={"plan": plan.digest, "counts": counts})


async def _restore(
    plan: RestorePlan, directory: Path, ports: JobPorts, counts: KeyCounts, show: Callable[[KeyCounts], None]
) -> None:
    target = plan.target
    assert target
    request = KeyRequest.parse(target.request)
    with diff(request, directory, ports.downloads) as keys:
        counts.revision = keys.load_point(plan)
        # The bucket, and not the cluster, says how the keys were found: a later attempt must see the very same.
        if target.is_found_in_log:
            found = keys.load_later_log(target.found, counts.revision)
        else:
            found = keys.load_safety_backup(target.found)
        size = keys.size()
        if size.puts + size.deletes and target.room is not None and _SLACK * size.bytes > target.room:
            need, room = format_bytes(_SLACK * size.bytes), format_bytes(max(0, target.room))
            advice = "raise spec.options.quota-backend-bytes, or choose fewer keys"
            raise BackupRefused(f"the keys need up to {need}, and etcd's quota has room for {room}; {advice}")
        counts.total, counts.unchanged = size.puts + size.deletes, size.unchanged
        ca, certificate, key = (text.encode("latin-1") or None for text in (target.ca, target.certificate, target.key))
        password, *former = target.passwords or [""]
        access = Access(ca, certificate, key, password, tuple(former))
        members = zip_longest(target.addresses, target.names, fillvalue="")
        clients = [Client(Endpoint(address, name, access), ports.etcd, limit=-1) for address, name in members]
        writer = Writer(clients, target.cluster_id, counts, ports.clock, request.chooser(), found, target.is_retry)
        shown = 0.0
        for batch in batches(keys.writes()):
            if ports.clock.monotonic() > shown + 0.5:
                show(counts)
                shown = ports.clock.monotonic()
            await writer.write(batch)
    counts.is_complete = True
    if counts.too_large:
        raise BackupRefused(
            f"{counts.too_large} keys are too large for etcd's max-request-bytes, such as {writer.too_large}. "
            "The other keys were restored. Raise that limit, and request the restore again"
        )
    if counts.expired and not counts.put + counts.deleted:
        raise BackupRefused(
            f"nothing came back: {counts.expired} keys had leases that have ended or were revoked, and no restore of "
            "keys brings a lease back. The applications that held those leases must write their keys again"
        )
