"""`kubectl etcd takeover`: show what would be lost, ask, request, follow."""

import secrets
from collections.abc import Iterator

from backup.catalog import handover
from backup.catalog.handover import Start
from backup.catalog.turns import Turns, list_turns
from cli.plugin.members import confirmed, not_taken
from cli.plugin.requests import Request
from cli.plugin.session import Failure, Session
from cli.plugin.text import age, printable
from common.api.cluster import Cluster
from common.api.requests import TIMELINE_OPTION
from common.api.standby import TAKEOVER
from common.system import CLOCK
from common.units import timestamp


async def take_over(session: Session, timeline: str, dry_run: bool, yes: bool, wait: bool, timeout: str) -> None:
    request = Request.of(TAKEOVER, wait, timeout)
    cluster = session.cluster
    if not cluster.status.record.standby:
        raise Failure(f"this cluster is no standby; see kubectl etcd status {session.named}")
    if not cluster.spec.replicas:
        raise Failure("spec.replicas is 0, so there would be no member to serve")
    timeline = timeline.strip().lower()
    location = await session.location()
    start = handover.newest(location.catalog(), Turns(list_turns(location)), timeline)
    facts = {"timeline": start.timeline, "revision": start.revision, "time": timestamp(start.time)}
    if not confirmed(session, facts | {"sealed": start.loses_nothing}, list(_steps(cluster, start)), dry_run, yes):
        return
    option = f" {TIMELINE_OPTION}={timeline}" if timeline else ""
    value = f"{timestamp(CLOCK.now())}{option}#{secrets.token_hex(4)}"
    if await request.send(session, value, _taking_over, spec={"standby": False}):
        restored = session.cluster.status.restore
        assert restored
        text = f"This site serves, with the other site's data up to revision {restored.revision} ({restored.time})."
        session.print(session.cluster.raw["status"]["restore"], printable(text))


def _steps(cluster: Cluster, start: Start) -> Iterator[str]:
    yield f"Starts from revision {start.revision} of timeline {start.timeline}."
    if start.loses_nothing:
        yield "Nothing is lost, because the other site has stopped and sealed that timeline."
    else:
        yield f"What the other site has written after {timestamp(start.time)} ({age(start.time)} ago) will be missing."
        yield "If that site still runs, it serves until its operator next reads a store. Keep clients away from it."
    if cluster.spec.standby:
        yield "Sets spec.standby to false. Change that in Git too, or the next sync stops this site again."


def _taking_over(cluster: Cluster, value: str) -> str | None:
    if not cluster.requests.has(TAKEOVER, value):
        return not_taken(cluster, TAKEOVER, value)
    if cluster.spec.standby:
        raise Failure("spec.standby has been set to true again, so this site does not serve")
    if cluster.condition("Ready").status == "True":
        return None
    return cluster.condition("Synchronized").message
