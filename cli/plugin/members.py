"""`kubectl etcd restart` and `replace`: show, ask, request, follow."""

from functools import partial

from cli.plugin.requests import Request, check_still_requested
from cli.plugin.session import Failure, Session
from cli.plugin.terminal import agrees
from cli.plugin.text import printable, say
from common.api.cluster import Cluster
from common.api.model import Json
from common.api.status import AWAITING
from common.digest import digest
from common.system import CLOCK
from common.units import timestamp


async def restart(session: Session, dry_run: bool, yes: bool, wait: bool, timeout: str) -> None:
    request, cluster = Request.of("restart", wait, timeout), session.managed.awake.cluster
    names, maintenance = list(map(cluster.member_name, cluster.status.record.voters)), cluster.status.maintenance
    steps = [f"Restarts {', '.join(names)}, one at a time and the leader last."]
    if not cluster.spec.is_persistent:
        steps.append("An emptyDir does not outlive its Pod, so each member leaves and joins again.")
    elif len(names) < 3:
        steps.append("With fewer than three members, clients see a short pause.")
    if maintenance and maintenance.pending:
        steps.append(f"This also carries out what waits for the window: {'; '.join(maintenance.pending)}.")
    if confirmed(session, {"members": names}, steps, dry_run, yes) and await request.make(
        session, timestamp(CLOCK.now()), _restarting
    ):
        conclude(session, "Every member has restarted.")


async def replace(session: Session, name: str, dry_run: bool, yes: bool, wait: bool, timeout: str) -> None:
    request, status = Request.of("replace-member", wait, timeout), session.managed.awake.cluster.status
    name, ids = name.strip().removeprefix("pod/"), {member.name: member.id for member in status.members if member.id}
    if name not in ids:
        raise Failure(f"{name!r} is not a member of this cluster, which has {', '.join(ids) or 'none'}")
    if not status.ready:
        raise Failure(f"no member can be replaced without a quorum; see kubectl etcd status {session.named}")
    steps = [f"Removes {name} from the membership and deletes its volume. A new {name} then copies the data."]
    if len(ids) == 1:
        steps.append("A second member holds the data meanwhile.")
    if ill := [member.name for member in status.members if member.status != "Ready" and member.name != name]:
        steps.append(f"This waits until {', '.join(ill)} is ready.")
    progress = partial(_replacing, ids[name])
    if confirmed(session, {"members": [name]}, steps, dry_run, yes) and await request.make(session, name, progress):
        conclude(session, f"{name} has been replaced.")


def confirmed(session: Session, facts: Json, steps: list[str], dry_run: bool, yes: bool) -> bool:
    if dry_run:
        session.print(facts | {"steps": steps}, "\n".join(map(printable, steps)))
        return False
    for line in (f"In {session.place}:", *steps):
        say(line)
    if not (yes or agrees("Continue?")):
        raise Failure("nothing was changed; answer y, or give --yes")
    return True


def _restarting(cluster: Cluster, value: str) -> str | None:
    if not cluster.requests.has("restart", value):
        return not_taken(cluster, "restart", value)
    record = cluster.status.record
    if record.restart != digest(value):
        raise Failure("a later restart has taken this one's place")
    return until_settled(cluster)


def _replacing(id: str, cluster: Cluster, value: str) -> str | None:
    if not cluster.requests.has("replace-member", value):
        return not_taken(cluster, "replace-member", value)
    return until_settled(cluster) or ("" if any(member.id == id for member in cluster.status.members) else None)


def not_taken(cluster: Cluster, kind: str, value: str) -> str:
    check_still_requested(cluster, kind, value)
    return "Waiting until spec.paused is unset." if cluster.spec.paused else "Waiting for the operator."


def until_settled(cluster: Cluster) -> str | None:
    """The record and the condition are written together, so the condition is never from before the request."""
    condition = cluster.condition("Synchronized")
    return None if condition.status == "True" or condition.reason in AWAITING else condition.message


def conclude(session: Session, text: str) -> None:
    session.print({"members": session.cluster.raw["status"]["members"]}, printable(text))
