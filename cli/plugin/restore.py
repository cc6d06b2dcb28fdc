"""`kubectl etcd restore`: show, ask, request what was shown, follow."""

import sys

from cli.plugin.preview import offering, point_of, preview
from cli.plugin.requests import Request, check_still_requested
from cli.plugin.session import Failure, Session
from cli.plugin.terminal import agrees
from cli.plugin.text import printable, say
from common.api.cluster import Cluster
from common.api.record import SKIP_SAFETY_BACKUP
from common.api.status import PREPARING


async def restore(
    session: Session, text: str, dry_run: bool, yes: bool, skip_safety_backup: bool, wait: bool, timeout: str
) -> None:
    request = Request.of("restore", wait, timeout)
    # Status messages quote the point and the flag together, so they may arrive as one argument.
    skip_safety_backup |= f" {SKIP_SAFETY_BACKUP}" in text
    text = text.replace(f" {SKIP_SAFETY_BACKUP}", "")
    point = point_of(text)
    with offering(lambda other: f"kubectl etcd restore {session.named} {other}"):
        shown, epoch = await preview(session.managed, text), session.cluster.status.record.epoch
    if dry_run:
        session.print(shown.dump(), shown.text(session))
        return
    _check_idle(session, skip_safety_backup)
    print(shown.text(session), end="\n\n", file=sys.stderr)
    if not epoch:
        say("The cluster has no data yet, and starts once the point is verified.")
    elif skip_safety_backup:
        say("Warning: no safety backup is taken, so this restore cannot be undone.")
    elif point != "survivor":
        say("The cluster serves until the point is verified and a safety backup has been taken. Then it stops briefly.")
    elif session.cluster.spec.is_persistent:
        say("There is no safety backup and no undo, because the cluster continues from the data that it has.")
    if not (yes or agrees("Restore?")):
        raise Failure("nothing was restored; answer y, or give --yes")
    if (await session.refresh()).status.record.epoch != epoch:
        raise Failure("the cluster was restored by someone else meanwhile; check its state and run this again")
    _check_idle(session, skip_safety_backup)
    if await request.make(session, f"{shown.pin} {SKIP_SAFETY_BACKUP}" if skip_safety_backup else shown.pin, progress):
        _conclude(session)


def progress(cluster: Cluster, value: str) -> str | None:
    status, prepared = cluster.status.restore, cluster.condition("RestorePrepared")
    if not status or status.request != value:
        check_still_requested(cluster, "restore", value)
        return "Waiting until spec.paused is unset." if cluster.spec.paused else "Waiting for the operator."
    if status.phase in ("Succeeded", "Failed"):
        return None
    preparing = status.phase == "Preparing" and prepared.reason in PREPARING
    return f"{status.phase}: {prepared.message if preparing else status.message}"


def _check_idle(session: Session, skip_safety_backup: bool = False) -> None:
    status = session.cluster.status.restore
    if status and status.phase == "Preparing" and skip_safety_backup:
        return  # this may replace a request that waits for its safety backup, and has stopped nothing
    if status and status.is_open and not session.cluster.status.restored_without_quorum:
        command = f"kubectl etcd status {session.cluster.name} {session.flags}"
        raise Failure(f"another restore is {status.phase}; see {command}")


def _conclude(session: Session) -> None:
    cluster, status = session.cluster, session.cluster.status.restore
    assert status
    if status.phase == "Failed":
        raise Failure(f"the restore failed: {status.message}")
    session.print(cluster.raw["status"]["restore"], printable(status.message))
    if status.caveat:
        say(f"Warning: {status.caveat}")
    command = f"kubectl etcd restore {cluster.name} {session.flags}"
    if status.undo:
        say(f"To undo it: {command} {status.undo}")
    elif status.safety_backup:
        say(f"There was no quorum, so the old data's last writes may be missing from: {command} {status.safety_backup}")
