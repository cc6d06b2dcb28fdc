"""Stand-ins for what a loop of the backup controller works with."""

from contextlib import nullcontext
from unittest.mock import AsyncMock, Mock

from backup.restore.login import Login
from backup.restore.plan import Download, RestorePlan
from common.api.cluster import Cluster
from common.etcd.endpoint import Access
from common.etcd.target import Target
from common.kube.credentials import Credentials
from controllers.backup_schedule.snapshots.status import OWNER
from controllers.runtime.context import Context
from controllers.runtime.settings import Settings
from tests.support.catalogs import backup
from tests.support.ports import ports

FIRST, SECOND = backup(0, 10, continuous=True), backup(60, 100, continuous=True)
PLAN = RestorePlan(id="1", minor="3.6", snapshot=Download(key="key"), backup=FIRST.name, login=Login(id="1"))
PREPARING = {"restore": {"id": "1", "point": "survivor", "phase": "Preparing"}}


def context(record=None, namespace="team", shared=None, **status):
    record = {"serial": 1, "epoch": "1", "lineage": "a", "settled": True} | (record or {})
    metadata = {"name": "main", "namespace": namespace, "uid": "1", "annotations": {"etcd.aenix.io/backup": "now"}}
    metadata["generation"] = 1
    spec = {"backup": {"s3": {"bucket": "b"}, "continuous": {}}, "storage": {"persistence": False}}
    cluster = Cluster({"metadata": metadata, "spec": spec, "status": {"record": record, **status}})
    settings = Settings("me", "image", max_backups=2)
    ctx = Context(cluster, OWNER, settings, ports(Mock()), None, None, {} if shared is None else shared)
    ctx.report, ctx.event, ctx.refresh = AsyncMock(), AsyncMock(), AsyncMock()
    ctx.target = AsyncMock(return_value=Target((), Access()))
    ctx.credentials = AsyncMock(return_value=Credentials())
    ctx.maintenance = Mock(return_value=nullcontext())
    return ctx


def place(**members):
    location = Mock(run=AsyncMock(side_effect=lambda function, *arguments: function(*arguments)), apart={}, **members)
    location.each_store.return_value = {"": location}
    return location
