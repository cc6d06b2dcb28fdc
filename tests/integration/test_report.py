"""Status by server-side apply, on a real API server."""

import pytest

from common.api.cluster import Cluster
from common.api.names import API_VERSION
from common.api.status import BackupStatus, DefragStatus, Status
from common.kube.errors import KubeError
from common.kube.report import ConditionUpdate, Owner, report
from common.system import CLOCK
from controllers.cluster.status import OWNER as CLUSTER

BACKUP = Owner("backup", ("backup.lastName", "backup.nextTime"), ("BackupReady",))
DEFRAG = Owner("defrag", ("defrag.reclaimedBytes",), ("DefragReady", "SpaceAvailable"))


async def reread(kube, cluster):
    return Cluster(await kube.get("EtcdCluster", cluster.namespace, cluster.name))


async def events(kube, namespace):
    return sorted((event["type"], event["reason"]) for event in await kube.list("Event", namespace))


async def test_owners_keep_each_others_fields_even_from_a_stale_read(kube, create_cluster):
    stale = await create_cluster()
    await report(
        kube, stale, BACKUP, BackupStatus(last_name="one"), [ConditionUpdate("BackupReady", True, "Succeeded")]
    )
    await report(
        kube, stale, DEFRAG, DefragStatus(reclaimed_bytes=5), [ConditionUpdate("DefragReady", False, "Failed")]
    )

    status = (await reread(kube, stale)).status
    assert (status.backup.last_name, status.defrag.reclaimed_bytes) == ("one", 5)
    assert {c.type: c.status for c in status.conditions} == {"BackupReady": "True", "DefragReady": "False"}


async def test_an_owner_keeps_what_it_does_not_mention_and_removes_what_it_drops(kube, create_cluster):
    updates = [ConditionUpdate("DefragReady", True, "Succeeded"), ConditionUpdate("SpaceAvailable", True, "Enough")]
    cluster = await report(kube, await create_cluster(), DEFRAG, DefragStatus(reclaimed_bytes=5), updates)
    cluster = await report(kube, cluster, DEFRAG, None, [], drop=["DefragReady"])
    assert cluster.status.defrag.reclaimed_bytes == 5
    assert [condition.type for condition in cluster.status.conditions] == ["SpaceAvailable"]

    cluster = await report(kube, cluster, DEFRAG, DefragStatus(reclaimed_bytes=None), [])
    assert not cluster.raw["status"].get("defrag")


async def test_the_same_report_again_writes_nothing(kube, create_cluster):
    fields, updates = (
        BackupStatus(next_time=CLOCK.now()),
        [ConditionUpdate("BackupReady", False, "Denied", "403", warning=True)],
    )
    cluster = await create_cluster()
    await report(kube, cluster, BACKUP, fields, updates)

    writes = []
    await report(kube.guarded(lambda: writes.append(1)), await reread(kube, cluster), BACKUP, fields, updates)
    assert not writes


async def test_only_a_turn_of_a_condition_moves_its_time_and_makes_an_event(kube, namespace, create_cluster):
    cluster = await report(
        kube, await create_cluster(), BACKUP, None, [ConditionUpdate("BackupReady", True, "Succeeded")]
    )
    cluster.raw["status"]["conditions"][0]["lastTransitionTime"] = "2020-01-01T00:00:00Z"
    cluster = await report(
        kube, Cluster(cluster.raw), BACKUP, None, [ConditionUpdate("BackupReady", True, "Succeeded", "two")]
    )
    assert cluster.condition("BackupReady").last_transition_time.year == 2020

    cluster = await report(kube, cluster, BACKUP, None, [ConditionUpdate("BackupReady", False, "Denied", warning=True)])
    assert cluster.condition("BackupReady").last_transition_time.year > 2020
    assert await events(kube, namespace) == [("Normal", "Succeeded"), ("Warning", "Denied")]


async def test_a_report_never_lands_on_a_later_cluster_of_the_same_name(kube, create_cluster):
    old = await create_cluster()
    await kube.delete(old.raw)
    new = await create_cluster()
    with pytest.raises(KubeError):
        await report(kube, old, BACKUP, BackupStatus(last_name="one"), [])
    assert (await reread(kube, new)).status.backup.last_name == ""


async def test_a_record_of_format_1_reaches_its_migration_and_is_replaced_in_status(kube, create_cluster):
    cluster = await create_cluster()
    stored = {"serial": 3, "epoch": "1-a", "settled": True, "asleep": True}
    metadata = {"name": cluster.name, "namespace": cluster.namespace}
    body = {"apiVersion": API_VERSION, "kind": "EtcdCluster", "metadata": metadata, "status": {"record": stored}}
    await kube.apply(body, CLUSTER.manager, "status")

    cluster = await reread(kube, cluster)
    cluster = await report(kube, cluster, CLUSTER, Status(record=cluster.status.record), [])
    migrated = {"format": 2, "phase": "Hibernating", "serial": 3, "epoch": "1-a", "settled": True}
    assert cluster.raw["status"]["record"] == migrated
