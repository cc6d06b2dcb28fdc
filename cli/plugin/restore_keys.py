"""`kubectl etcd restore` with --prefix or --key: show what would be written, ask, request, follow."""

import json
import secrets
import sys
import tempfile
from itertools import islice
from pathlib import Path

from aetcd import rpc
from typer import BadParameter

from backup.restore.keys.diff import Diff, diff
from backup.restore.plan import RestorePlan
from backup.store.s3.downloads import DOWNLOADS
from cli.plugin.history import marked_at
from cli.plugin.preview import offering, stored_point
from cli.plugin.requests import Request, check_still_requested
from cli.plugin.session import Failure, Session
from cli.plugin.terminal import agrees, progress_bar
from cli.plugin.text import printable, say, table
from cli.plugin.tunnel import connected
from common.api.cluster import Cluster
from common.api.key_request import KIND, LAST_REVISION, KeyRequest
from common.api.model import Json
from common.errors import SpecError
from common.etcd import ranges
from common.keys import escape, unescape

_SHOWN = 20
_HOW = (
    "The cluster serves throughout. The keys are written in batches, not in one transaction. "
    "A key that a client has changed since this list was made, or whose lease has ended, is left alone."
)
_LEASED = (
    "Keys that have or had a lease are left alone, because they may be locks. "
    "--leased writes them too, but nothing brings back a key whose lease has ended or was revoked."
)


async def restore(
    session: Session, text: str, choice: Json, dry_run: bool, yes: bool, wait: bool, timeout: str
) -> None:
    request = Request.of(KIND, wait, timeout)
    _request(choice, text)  # so that a wrong choice is refused at once
    _check_idle(session)
    with offering(lambda other: session.restore_command(_request(choice, other))):
        pin, plan = await stored_point(session.awake, text, keys_only=True)
    _request(choice | {"unchangedSince": LAST_REVISION}, pin)  # there must be room for that, and for the undo's point
    wanted = _request(choice, pin)
    epoch = session.cluster.status.record.epoch
    if dry_run or not yes:
        shown = await _preview(session, wanted, plan, None if dry_run else _SHOWN)
        if not shown["put"] + shown["delete"] + shown["unchanged"] + shown["leased"]:
            hint = " A prefix is no glob, but --match is." * any("*" in prefix for prefix in wanted.prefixes)
            say(f"Warning: the point has no key that matches this choice.{hint}")
        if shown["leased"]:
            say(_LEASED)
        if dry_run:
            session.print(shown, _text(session, shown))
            return
        print(_text(session, shown), end="\n\n", file=sys.stderr)
        if not shown["put"] + shown["delete"]:
            session.print(shown, "There is nothing to write.")
            return
        say(_HOW)
        if not agrees("Restore these keys?"):
            raise Failure("nothing was restored; answer y, or give --yes")
        wanted = wanted.model_copy(update={"unchanged_since": shown["unchangedSince"]})
    if (await session.refresh()).status.record.epoch != epoch:
        raise Failure("the cluster was restored by someone else meanwhile; check its state and run this again")
    _check_idle(session)
    if await request.send(session, _compact(wanted.dump()), _progress, _share):
        _conclude(session, wanted)


def _request(choice: Json, point: str) -> KeyRequest:
    try:
        return KeyRequest.parse(_compact(choice | {"point": point, "id": secrets.token_hex(4)}))
    except SpecError as error:
        raise BadParameter(str(error).removeprefix(f"{KIND}: ")) from None


def _compact(request: Json) -> str:
    return json.dumps(request, separators=(",", ":"))


def _check_idle(session: Session) -> None:
    status = session.cluster.status
    if any(restore and restore.is_open for restore in (status.restore, status.restore_keys)):
        raise Failure(f"another restore is under way; see kubectl etcd status {session.named}")


async def _preview(session: Session, request: KeyRequest, plan: RestorePlan, most: int | None) -> Json:
    with tempfile.TemporaryDirectory() as directory, diff(request, Path(directory), DOWNLOADS) as keys:
        with progress_bar("Downloading the point"):
            revision = keys.load_point(plan)
        present = await _read_cluster(session, request, keys)
        size = keys.size()
        marked = sum(1 for write in keys.writes() if not write.spared and marked_at(write.value or b""))
        writes = [
            {"type": "DELETE" if write.value is None else "PUT", "key": escape(write.key), "exists": bool(write.found)}
            for write in islice((write for write in keys.writes() if not write.spared), most)
        ]
    if marked:
        say(
            f"Warning: Kubernetes was already deleting {marked} of these objects at this point, and would delete them "
            "again. Choose a point from before their deletion began."
        )
    counts = {"put": size.puts, "delete": size.deletes, "unchanged": size.unchanged, "leased": size.leased}
    return {"point": request.point, "revision": revision, "unchangedSince": present, **counts, "writes": writes}


async def _read_cluster(session: Session, request: KeyRequest, keys: Diff) -> int:
    """Returns a revision from before the first read. A key that is unchanged since then is as it was read."""
    async with connected(session) as client:
        start = await client.call(rpc.RangeRequest(key=b"\0", count_only=True), rpc.RangeResponse)
        for key in request.keys:
            reply = await client.call(rpc.RangeRequest(key=unescape(key)), rpc.RangeResponse)
            keys.apply("found", reply.kvs)
        done, prefixes = 0, set(map(unescape, request.prefixes))
        total = sum([await ranges.count(client, prefix) for prefix in prefixes])
        with progress_bar("Reading the present keys") as advance:
            for prefix in prefixes:
                async for page in ranges.pages(client, prefix):
                    keys.apply("found", page)
                    advance(done := done + len(page), total)
    return int(start.header.revision)


def _text(session: Session, shown: Json) -> str:
    counts = f"{shown['put']} to put, {shown['delete']} to delete, {shown['unchanged']} unchanged"
    if shown["leased"]:
        counts += f", {shown['leased']} left alone for their leases"
    rows = [
        ("Cluster:", session.place),
        ("Point:", f"{shown['point']}, revision {shown['revision']}"),
        ("Keys:", counts),
    ]
    lines = [f"{w['type']:<6}   {w['key']}{'' if w['exists'] else '   (missing now)'}" for w in shown["writes"]]
    if more := shown["put"] + shown["delete"] - len(lines):
        lines.append(f"and {more} more; --dry-run lists them all")
    return "\n".join([table(rows), *([""] if lines else []), *lines])


def _progress(cluster: Cluster, value: str) -> str | None:
    if not (status := cluster.status.restore_keys) or status.request != value:
        check_still_requested(cluster, KIND, value)
        return "Waiting for the operator."
    return status.message if status.is_open else None


def _share(cluster: Cluster) -> tuple[int, int]:
    status = cluster.status.restore_keys
    return (status.put + status.deleted, status.total) if status and status.is_open else (0, 0)


def _conclude(session: Session, request: KeyRequest) -> None:
    status = session.cluster.status.restore_keys
    assert status
    outcome, has_undo, _ = status.message.partition(" To undo")
    if status.phase == "Succeeded":
        session.print(session.cluster.raw["status"]["restoreKeys"], printable(outcome))
    if has_undo or status.put + status.deleted:
        say(f"To undo it, and any later write to those keys: {session.restore_command(request.undo(status.undo))}")
    if status.phase == "Failed":
        raise Failure(f"the restore failed: {outcome}")
