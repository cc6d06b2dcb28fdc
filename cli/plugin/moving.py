"""`kubectl etcd adopt` and `cutover`: show, ask, request, follow."""

import re
from collections.abc import Iterator

import yaml

from cli.plugin.members import conclude, confirmed, not_taken, until_settled
from cli.plugin.requests import Request, check_still_requested
from cli.plugin.session import Failure, Session
from common.api.cluster import Cluster
from common.api.model import Json
from common.api.status import AWAITING_CUTOVER
from common.kube.errors import KubeError, NotFound
from common.system import CLOCK
from common.units import format_bytes, timestamp


async def adopt(session: Session, dry_run: bool, yes: bool, wait: bool, timeout: str) -> None:
    request, cluster = Request.of("adopt", wait, timeout), session.cluster
    if cluster.status.record.unmanaged != "Aenix":
        raise Failure(f"this cluster does not await adoption; see kubectl etcd status {session.named}")
    if cluster.status.observed_generation < cluster.generation:
        raise Failure("the operator has not seen this spec yet; run this again in a moment")
    obstacles = cluster.status.adoption.obstacles if cluster.status.adoption else []
    if obstacles and not dry_run:
        raise Failure(f"nothing was changed. In the way: {' '.join(obstacles)}")
    backups, steps = dict[str, Json](), list(_changes(cluster))
    try:
        backups = await _replacements(session)
    except NotFound:
        pass  # that kind is not installed
    except KubeError as error:
        steps.append(f"Warning: the EtcdBackupSchedules cannot be listed, so check them yourself ({error}).")
    for name, backup in backups.items():
        steps.append(f"The EtcdBackupSchedule {name} runs only as long as its CronJob is left. Replace it with:")
        steps += [f"  {line}" for line in yaml.safe_dump({"spec": {"backup": backup}}, sort_keys=False).splitlines()]
    steps += [f"In the way: {obstacle}" for obstacle in obstacles]
    facts = {"obstacles": obstacles, "backupSchedules": backups}
    if confirmed(session, facts, steps, dry_run, yes) and await request.make(
        session, timestamp(CLOCK.now()), _adopting
    ):
        conclude(session, "Every member has been adopted.")


def _changes(cluster: Cluster) -> Iterator[str]:
    record, spec = cluster.status.record, cluster.spec
    names = ", ".join(map(cluster.member_name, record.voters))
    yield "Takes a backup." if spec.backup else "Warning: no backup is taken, because spec.backup is not set."
    yield "Replaces the StatefulSet, and leaves its Pods running. From then on there is no way back."
    if spec.is_persistent:
        pause = " With fewer than three members, clients see a short pause." * (len(record.voters) < 3)
        yield f"Restarts {names} on the same volumes, one at a time and the leader last.{pause}"
    else:
        yield f"Lets {names} leave and join again, one at a time, because an emptyDir does not outlive its Pod."
    yield "The Pods get a start gate, a read-only root file system, resource requests and a disruption budget."
    if kept := record.inherited:
        settings = f"etcd {record.version}, the quota of {format_bytes(kept.quota)}, user {kept.user} and peer TLS"
        yield f"The cluster ID, the revisions and the Service's address stay. So do {settings}."


async def _replacements(session: Session) -> dict[str, Json]:
    """By the name of each of the cluster's EtcdBackupSchedules, the spec.backup that does the same."""
    found = {}
    for schedule in await session.kube.list("EtcdBackupSchedule", session.cluster.namespace):
        spec = schedule.get("spec", {})
        if spec.get("clusterRef", {}).get("name") == session.cluster.name:
            found[schedule["metadata"]["name"]] = {"schedule": spec.get("schedule", ""), "s3": _store(spec)}
    return found


def _store(schedule: Json) -> Json:
    if not (s3 := schedule.get("destination", {}).get("s3")):
        return {"bucket": "CHOOSE-A-BUCKET-IN-PLACE-OF-THE-PVC", "credentialsSecret": "NAME-ITS-SECRET"}
    store = {key: s3[key] for key in ("bucket", "endpoint", "region", "forcePathStyle") if s3.get(key, "") != ""}
    prefix = re.sub(r"[^/]*\.db$", "", s3.get("key", "")).strip("/")
    secret = s3.get("credentialsSecretRef", {}).get("name", "")
    return store | {key: value for key, value in (("prefix", prefix), ("credentialsSecret", secret)) if value}


def _adopting(cluster: Cluster, value: str) -> str | None:
    if cluster.requests.has("adopt", value):
        return until_settled(cluster) or ("" if cluster.status.record.adopting else None)
    check_still_requested(cluster, "adopt", value)
    condition = cluster.condition("Synchronized")
    waits = cluster.status.adoption or condition.reason == "AwaitingBackup"
    return condition.message if waits else "Waiting for the operator."


async def cutover(session: Session, dry_run: bool, yes: bool, wait: bool, timeout: str) -> None:
    request, cluster = Request.of("cutover", wait, timeout), session.cluster
    if not (join := cluster.status.record.join) or join.cutover:
        raise Failure("the cutover is already under way" if join else "this cluster is not part of another etcd")
    if (condition := cluster.condition("Synchronized")).reason != AWAITING_CUTOVER:
        again = f"Keep the source running, and run this again when status shows {AWAITING_CUTOVER}."
        raise Failure(f"the cutover was not requested, because the cluster is not ready. {condition.message} {again}")
    own = {member.name for member in cluster.declared_members}
    leaving = [member.name for member in cluster.status.members if member.name not in own]
    steps = [
        f"Makes {cluster.spec.replicas} members of {cluster.name} voters, and moves leadership to one of them.",
        f"Removes {', '.join(leaving)} from the membership. Their Pods and volumes stay, but they serve no more.",
        f"Every client must use the Service {cluster.service_name} by now. There is no way back.",
    ]
    is_wanted = confirmed(session, {"members": leaving}, steps, dry_run, yes)
    if is_wanted and await request.make(session, timestamp(CLOCK.now()), _cutting_over):
        conclude(session, "The source's members have left. Delete their Pods now.")


def _cutting_over(cluster: Cluster, value: str) -> str | None:
    if not cluster.requests.has("cutover", value):
        return not_taken(cluster, "cutover", value)
    return cluster.condition("Synchronized").message if cluster.status.record.join else None
