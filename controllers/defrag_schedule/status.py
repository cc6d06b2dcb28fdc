"""What the defrag controller says: its fields, DefragReady, SpaceAvailable and metrics.

Messages name no size that moves with every write, so that a busy cluster causes no more API writes than an idle one.
"""

from common.cluster import Cluster
from common.metrics import ClusterCounter, ClusterGauge
from common.model import Json
from common.report import Owner, Verdict
from common.status import DefragRun
from common.units import format_bytes
from controllers.defrag_schedule.observe import Picture
from defrag.plan import Situation, is_overdue, rest_until

READY, SPACE = "DefragReady", "SpaceAvailable"
_FIELDS = ("request", "handled", "lastSuccessTime", "nextTime", "reclaimedBytes", "run", "fullRevision", "fullUntil")
OWNER = Owner("defrag", tuple(f"defrag.{field}" for field in _FIELDS), (READY, SPACE))
_RAISE = "delete keys or raise spec.options.quota-backend-bytes"

db_size = ClusterGauge("db_size_bytes", "The size of a member's database file.", "member")
db_in_use = ClusterGauge("db_in_use_bytes", "The part of that file that a defrag would keep.", "member")
db_quota = ClusterGauge("db_quota_bytes", "The size at which a member raises NOSPACE.", "member")
alarmed = ClusterGauge("nospace_alarm", "1 while NOSPACE refuses writes.")
last_success = ClusterGauge("defrag_last_success_timestamp_seconds", "When the last good defrag run ended.")
overdue = ClusterGauge("defrag_overdue", "1 while a defrag run has been open for too long.")
reclaimed = ClusterCounter("defrag_reclaimed_bytes", "What defragmentation has given back.")
failures = ClusterCounter("defrag_failures", "Defragmentations of a member that failed.")


def export(cluster: Cluster, seen: Situation, run: DefragRun | None) -> None:
    for gauge in (db_size, db_in_use, db_quota):
        gauge.clear(cluster)
    for member in seen.space.members:
        for gauge, value in ((db_size, member.size), (db_in_use, member.in_use), (db_quota, member.quota)):
            if value:
                gauge.set(cluster, value, member.name)
    alarmed.set(cluster, seen.space.alarmed)
    overdue.set(cluster, bool(run and is_overdue(run, seen.now)))
    reclaimed.add(cluster, 0)
    failures.add(cluster, 0)
    if seen.status.last_success_time:
        last_success.set(cluster, seen.status.last_success_time.timestamp())


def space_verdict(picture: Picture) -> Verdict:
    seen, space = picture.situation, picture.situation.space
    if space.overcommitted and not space.alarmed:
        member = space.overcommitted[0]
        quota = f"a quota of {format_bytes(member.quota)}" if member.quota else "no quota"
        message = (
            f"{member.name} has {quota}, but its volume of {format_bytes(member.volume)} can hold only "
            f"{format_bytes(member.capacity)} beside etcd's log. etcd would exit on a full disk before it raises an "
            f"alarm. Raise {picture.size_field} to four times the quota, or lower spec.options.quota-backend-bytes."
        )
        return Verdict(SPACE, False, "QuotaExceedsVolume", message, warning=True)
    if not space.members:
        return Verdict(SPACE, None, "NoAnswer", picture.refusal or "No quorum answers.")
    if space.alarmed and seen.status.full_revision and not space.has_room:
        quota = format_bytes(min(member.quota for member in space.members if not member.has_room))
        message = f"NOSPACE: live data fills the quota of {quota}, and writes are refused; {_RAISE}."
        return Verdict(SPACE, False, "QuotaFull", message, warning=True)
    if space.alarmed:
        return Verdict(SPACE, False, "NoSpace", "NOSPACE: writes are refused until the rescue has made room.", True)
    if full := [member.name for member in space.members if member.full]:
        message = f"{', '.join(full)}: over 90% of the quota. If that is live data, {_RAISE}."
        return Verdict(SPACE, False, "NearQuota", message, warning=True)
    return Verdict(SPACE, True, "BelowQuota", "Every member that answers is under 90% of its quota.")


def schedule_fields(picture: Picture, run: DefragRun | None) -> Json:
    """A slot that has come stays in status until its run ends: so missed slots make exactly one run."""
    seen = picture.situation
    fields = {"defrag.run": run and run.dump(), "defrag.nextTime": picture.next_slot}
    if seen.due:
        del fields["defrag.nextTime"]
    cleared = {"defrag.fullRevision": None, "defrag.fullUntil": None}
    return fields | (cleared if seen.space.members and not seen.space.alarmed else {})


def idle_verdict(cluster: Cluster, picture: Picture) -> Verdict:
    """Between runs the last one's outcome stands."""
    old = cluster.condition(READY)
    if picture.refusal:
        return Verdict(READY, False, "InvalidSpec", picture.refusal, warning=True)
    if old.reason in ("Succeeded", "NotNeeded", "Failed"):
        return Verdict(READY, old.status == "True", old.reason, old.message)
    return Verdict(READY, True, "NotNeeded", "No run is due.")


def open_verdict(picture: Picture, run: DefragRun, reason: str, message: str) -> Verdict:
    if run.error:
        return Verdict(READY, False, "Retrying", f"{message} {run.member} failed: {run.error}", warning=True)
    if picture.refusal:
        return Verdict(READY, False, "InvalidSpec", picture.refusal, warning=True)
    if is_overdue(run, picture.situation.now):
        return Verdict(READY, False, "Overdue", message, warning=True)
    return Verdict(READY, True, reason, message)


def outcome(cluster: Cluster, picture: Picture, run: DefragRun) -> tuple[Json, Verdict]:
    """The fields and the condition that close a run."""
    seen = picture.situation
    fields: Json = {"defrag.run": None}
    if run.cause == "Request":
        fields |= cluster.ended_request("defrag", run.request)
    if run.cause == "Schedule":
        fields["defrag.nextTime"] = picture.next_slot
    if run.cause == "Alarm" and seen.space.alarmed:
        fields |= {"defrag.fullRevision": run.revision, "defrag.fullUntil": rest_until(run, seen.now)}
    if run.error and not run.is_rescue:
        return fields, Verdict(READY, False, "Failed", f"{run.member} failed: {run.error}", warning=True)
    fields["defrag.lastSuccessTime"] = seen.now
    if not run.done:
        return fields, Verdict(READY, True, "NotNeeded", "No member had enough to give back.")
    message = f"Defragmented {', '.join(run.done)} and reclaimed {format_bytes(run.reclaimed_bytes)}."
    return fields | {"defrag.reclaimedBytes": run.reclaimed_bytes}, Verdict(READY, True, "Succeeded", message)
