"""`kubectl etcd drill`: test-restore the newest point now."""

from cli.plugin.requests import Request, check_still_requested
from cli.plugin.session import Failure, Session
from cli.plugin.text import printable, say
from common.api.cluster import Cluster
from common.system import CLOCK
from common.units import timestamp

_PREVIEW = "A Job restores the newest backup with the change log after it, and checks the data. No member is disturbed."


async def drill(session: Session, dry_run: bool, wait: bool, timeout: str) -> None:
    request = Request.of("drill", wait, timeout)
    cluster = session.cluster
    if not cluster.spec.backup:
        raise Failure("spec.backup is not set, so there is nothing to restore")
    if not (cluster.status.backup.last_name or cluster.status.site.newest_time):
        raise Failure(f"there is no backup yet; take one with kubectl etcd backup {session.named}")
    if dry_run:
        session.print({"point": "latest"}, _PREVIEW)
        return
    say(_PREVIEW)
    if await request.make(session, timestamp(CLOCK.now()), _progress):
        verified = session.cluster.condition("BackupVerified")
        if verified.status != "True":
            raise Failure(f"the drill has not passed: {verified.message}")
        session.print(verified.dump(), printable(verified.message))


def _progress(cluster: Cluster, value: str) -> str | None:
    if cluster.requests.has("drill", value):
        return None
    check_still_requested(cluster, "drill", value)
    if cluster.status.record.has_open_restore:
        return "The drill waits until the restore has ended."
    pods = f"-l app.kubernetes.io/instance={cluster.name},etcd.aenix.io/job=drill"
    return f"Waiting for its Job. To see that: kubectl -n {cluster.namespace} get pods {pods}"
