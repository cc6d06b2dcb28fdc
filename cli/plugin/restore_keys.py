"""`kubectl etcd restore` with --prefix or --key: show what would be written, ask, request, follow."""

import json
import secrets
import sys
from collections.abc import Iterator
from itertools import islice
from typing import TextIO

from typer import BadParameter

from backup.restore.keys.diff import Diff, diff
from backup.store.s3.downloads import DOWNLOADS
from cli.plugin import present
from cli.plugin.arguments import Style
from cli.plugin.comparison import Comparison
from cli.plugin.history import marked_at
from cli.plugin.listing import listing
from cli.plugin.past import Past, reading
from cli.plugin.preview import Stored, offering, stored_point
from cli.plugin.requests import Request, check_still_requested
from cli.plugin.session import Failure, Session
from cli.plugin.terminal import agrees, tracked
from cli.plugin.text import printable, say, table
from cli.plugin.tunnel import connected
from common.api.cluster import Cluster
from common.api.key_request import KIND, LAST_REVISION, KeyRequest
from common.api.model import Json
from common.errors import SpecError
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
    session: Session, text: str, choice: Json, dry_run: bool, yes: bool, wait: bool, timeout: str, style: Style | None
) -> None:
    """With a `style`, the preview shows the diff."""
    request = Request.of(KIND, wait, timeout)
    _request(choice, text)  # so that a wrong choice is refused at once
    _check_idle(session)
    with offering(lambda other: session.restore_command(_request(choice, other))):
        point = await stored_point(session.awake, text, keys_only=True)
    _request(
        choice | {"unchangedSince": LAST_REVISION}, point.pin
    )  # there must be room for that, and for the undo's point
    wanted = _request(choice, point.pin)
    epoch = session.cluster.status.record.epoch
    if dry_run or style or not yes:
        with reading() as past, diff(wanted, past.directory, DOWNLOADS) as keys:
            shown = await _preview(session, wanted, point, past, keys)
            if dry_run:
                _list_all(session, shown, keys, style)
            else:
                shown["writes"] = list(islice(_writes(keys), _SHOWN))
                _list_first(session, shown, keys, style)
        if not shown["put"] + shown["delete"] + shown["unchanged"] + shown["leased"]:
            hint = " A prefix is no glob, but --match is." * any("*" in prefix for prefix in wanted.prefixes)
            say(f"Warning: the point has no key that matches this choice.{hint}")
        if shown["leased"]:
            say(_LEASED)
        if dry_run:
            return
        if not shown["put"] + shown["delete"]:
            session.print(shown, "There is nothing to write.")
            return
        say(_HOW)
        if not (yes or agrees("Restore these keys?")):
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


async def _preview(session: Session, request: KeyRequest, point: Stored, past: Past, keys: Diff) -> Json:
    keys.apply("wanted", past.records(point, request))
    async with connected(session) as client:
        since = await present.load(client, request, keys, "found")
    size = keys.size()
    marked = sum(1 for write in keys.writes() if not write.spared and marked_at(write.value or b""))
    if marked:
        say(
            f"Warning: Kubernetes was already deleting {marked} of these objects at this point, and would delete them "
            "again. Choose a point from before their deletion began."
        )
    counts = {"put": size.puts, "delete": size.deletes, "unchanged": size.unchanged, "leased": size.leased}
    return {"point": request.point, "revision": past.revision(point), "unchangedSince": since, **counts}


def _writes(keys: Diff) -> Iterator[Json]:
    for write in keys.writes():
        if not write.spared:
            type = "DELETE" if write.value is None else "PUT"
            yield {"type": type, "key": escape(write.key), "exists": bool(write.found)}


def _list_all(session: Session, shown: Json, keys: Diff, style: Style | None) -> None:
    if not session.target.output:
        print(_heading(session, shown))
    with listing(session.target.output) as result:
        with tracked(_writes(keys), "Comparing", shown["put"] + shown["delete"]) as writes:
            for write in writes:
                if result.output and style:
                    write["diff"] = "\n".join(_comparison(write, keys, style).lines)
                result.add(write if result.output else _entry(write, shown, keys, style, sys.stdout))
        result.print(shown, name="writes")


def _list_first(session: Session, shown: Json, keys: Diff, style: Style | None) -> None:
    lines = [_heading(session, shown), *(_entry(write, shown, keys, style, sys.stderr) for write in shown["writes"])]
    more = shown["put"] + shown["delete"] - len(shown["writes"])
    if more:
        lines.append(f"and {more} more; --dry-run lists them all")
    if not style and any(write["exists"] for write in shown["writes"]):
        lines.append("--diff shows the values that would be replaced")
    print("\n".join(lines), end="\n\n", file=sys.stderr)


def _heading(session: Session, shown: Json) -> str:
    counts = f"{shown['put']} to put, {shown['delete']} to delete, {shown['unchanged']} unchanged"
    if shown["leased"]:
        counts += f", {shown['leased']} left alone for their leases"
    rows = [
        ("Cluster:", session.place),
        ("Point:", f"{shown['point']}, revision {shown['revision']}"),
        ("Keys:", counts),
    ]
    return table(rows) + ("\n" if shown["put"] + shown["delete"] else "")


def _entry(write: Json, shown: Json, keys: Diff, style: Style | None, stream: TextIO) -> str:
    line = f"{write['type']:<6}   {write['key']}{'' if write['exists'] else '   (missing now)'}"
    if not style:
        return line
    return f"{line}\n{_comparison(write, keys, style).text('now', printable(shown['point']), stream)}"


def _comparison(write: Json, keys: Diff, style: Style) -> Comparison:
    key = unescape(write["key"])
    return Comparison(key, keys.record("found", key), keys.record("wanted", key), style)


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
