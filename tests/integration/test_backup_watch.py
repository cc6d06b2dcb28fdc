"""The cluster controller says so when the backup controller has stopped, on a real API server."""

from dataclasses import replace
from unittest.mock import AsyncMock, Mock

import pytest

from common.api.cluster import Cluster
from common.api.status import BackupStatus, Status
from common.kube.errors import kube_error
from common.kube.lease import Lease
from common.kube.report import ConditionUpdate, Owner, report
from common.system import CLOCK
from controllers.backup_schedule.snapshots.status import OWNER
from controllers.cluster import CONTROLLER
from controllers.cluster.backup_watch import BACKUP_OWNER
from controllers.runtime.context import Context
from controllers.runtime.settings import Settings
from tests.support.ports import ports

BACKUP = {"s3": {"bucket": "backups"}}
BACKED_UP = ConditionUpdate("BackupReady", True, "BackedUp", "The newest backup is one.")
DRILL = Owner("drill", ("backup.lastDrillTime",))


class Install:
    """A cluster controller whose passes do nothing else, on a clock that the test moves."""

    def __init__(self, kube, namespace, clock):
        self.kube = kube
        self.clock = clock
        self.settings = Settings("me", "agent", leader_lease="ours", own_namespace=namespace)
        self.shared = {}
        self.contexts = []

    def manage(self, cluster):
        ctx = Context(
            cluster,
            CONTROLLER.loops[0].owner,
            self.settings,
            ports(self.kube, clock=Mock(monotonic=self.clock, now=CLOCK.now)),
            None,
            None,
            self.shared,
        )
        self.contexts.append(ctx)

    async def run(self, minutes, leading=""):
        """A pass each minute, which is the slowest that they come. Meanwhile the Lease `leading` is renewed."""
        for _ in range(minutes):
            if leading:
                metadata = {"name": leading, "namespace": self.settings.own_namespace}
                async with Lease(self.kube, "backup").hold(metadata, "leading"):
                    pass
            self.clock.return_value += 60
            for ctx in self.contexts:
                await ctx.refresh()
                await CONTROLLER.loops[0].reconcile(ctx)

    async def read(self, name="main"):
        return Cluster(await self.kube.get("EtcdCluster", self.settings.own_namespace, name))


@pytest.fixture
def install(kube, namespace, monkeypatch):
    clock = Mock(return_value=1000)
    monkeypatch.setattr("controllers.cluster.reconcile", AsyncMock())
    return Install(kube, namespace, clock)


@pytest.fixture
async def backed_up(kube, install, create_cluster):
    cluster = await create_cluster(backup=BACKUP)
    cluster = await report(kube, cluster, OWNER, BackupStatus(last_name="one"), [BACKED_UP])
    cluster = await report(kube, cluster, DRILL, BackupStatus(last_drill_time=CLOCK.now()), [])
    install.manage(cluster)
    return cluster


async def test_backup_ready_is_false_while_the_controller_is_away_and_nothing_else_is_written(kube, install, backed_up):
    await install.run(10, leading="ours-backup")
    assert (await install.read()).resource_version == backed_up.resource_version

    await install.run(4, leading="another-install-backup")
    down = await install.read()
    assert (down.condition("BackupReady").status, down.condition("BackupReady").reason) == ("False", "ControllerDown")
    assert down.status.backup == backed_up.status.backup
    await install.run(10)
    assert (await install.read()).resource_version == down.resource_version

    back = await report(kube, down, OWNER, None, [BACKED_UP])
    await install.run(10, leading="ours-backup")
    assert (await install.read()).resource_version == back.resource_version
    assert back.condition("BackupReady").status == "True"

    await install.run(4)
    assert (await install.read()).condition("BackupReady").status == "False"


async def test_a_controller_that_never_started_counts_too_and_can_still_drop_the_condition(
    kube, install, create_cluster
):
    plain = await create_cluster("plain")
    install.manage(plain)
    cluster = await create_cluster(backup=BACKUP)
    install.manage(await report(kube, cluster, CONTROLLER.loops[0].owner, Status(observed_generation=1), []))
    await install.run(4)
    down = await install.read()
    assert down.condition("BackupReady").reason == "ControllerDown"
    assert (await install.read("plain")).resource_version == plain.resource_version
    dropped = await report(kube, down, OWNER, None, [], drop=["BackupReady"])
    assert not dropped.status.conditions


async def test_a_controller_under_another_lease_has_the_last_word(kube, install, backed_up):
    await install.run(4)
    await report(kube, await install.read(), OWNER, None, [BACKED_UP])
    await install.run(10)
    assert (await install.read()).condition("BackupReady").status == "True"


async def test_what_the_backup_controller_writes_at_that_moment_is_not_undone(kube, install, backed_up):
    async def apply_late(*arguments):
        await report(kube, await install.read(), OWNER, BackupStatus(last_name="two"), [BACKED_UP])
        return await kube.apply(*arguments)

    install.contexts[0].kube = Mock(wraps=kube, apply=apply_late)
    await install.run(3)
    assert (await install.read()).status.backup.last_name == "two"


async def test_a_lease_that_cannot_be_read_is_no_evidence_and_stops_no_pass(kube, install, backed_up):
    async def get(kind, *place):
        if kind == "Lease":
            raise kube_error(500, "unavailable")
        return await kube.get(kind, *place)

    install.contexts[0].kube = Mock(wraps=kube, get=get)
    await install.run(10)
    assert (await install.read()).resource_version == backed_up.resource_version


async def test_the_lease_is_read_once_for_all_clusters(kube, install, create_cluster):
    install.kube = Mock(wraps=kube)
    for name in ("a", "b", "c"):
        install.manage(await create_cluster(name, backup=BACKUP))
    await install.run(1)
    assert [call.args[0] for call in install.kube.get.call_args_list].count("Lease") == 1


def test_both_controllers_mean_the_same_fields():
    """A field that the cluster controller left out of its write would be deleted by it."""
    assert replace(OWNER, fields=set(OWNER.fields)) == replace(BACKUP_OWNER, fields=set(BACKUP_OWNER.fields))
