"""etcd 3.5 does not report its quota, and a Pod does not always show it."""

from dataclasses import replace
from unittest.mock import AsyncMock, Mock

import pytest

from common.api.cluster import Cluster
from common.etcd.members import Alarm, MemberState, Peer
from common.etcd.target import Probe
from common.etcd.versions import DEFAULT
from common.system import CLOCK
from controllers.defrag_schedule.observe import observe
from controllers.defrag_schedule.status import outcome, space_condition
from defrag import policy

GIB = 2**30
RKE2 = {"command": ["etcd"], "args": ["--config-file=/var/lib/rancher/rke2/server/db/etcd/config"]}
NOSPACE = frozenset({Alarm(1, "NOSPACE")})


async def seen(container, status=None, size=3 * GIB, **reported):
    pod = {"metadata": {"name": "theirs"}, "spec": {"containers": [{"name": "etcd"} | container]}}
    state = MemberState(1, 1, DEFAULT, 1, revision=7, db_size=size, db_size_in_use=size, **reported)
    probe = Probe("theirs", None, state, (Peer(1, "theirs", "", False),))
    cluster = Cluster({"metadata": {"name": "main"}, "spec": {}, "status": {"defrag": status or {}}})
    context = Mock(clock=CLOCK, cluster=cluster)
    context.probe = AsyncMock(return_value=[probe])
    context.children = AsyncMock(return_value=[])
    context.pods = AsyncMock(return_value=[pod])
    return await observe(context)


@pytest.mark.parametrize(
    "container",
    [
        RKE2,
        {"args": ["--config-file", "/config", "--quota-backend-bytes=5"]},
        {"env": [{"name": "ETCD_CONFIG_FILE", "value": "/config"}]},
        {"env": [{"name": "ETCD_QUOTA_BACKEND_BYTES", "valueFrom": {}}]},
        {"args": ["--quota-backend-bytes=$(QUOTA)"]},
        {"envFrom": [{"configMapRef": {"name": "settings"}}]},
        {"command": ["/scripts/start.sh"]},
    ],
)
async def test_a_quota_that_the_pod_does_not_show_is_not_guessed(container):
    found = await seen(container)
    assert space_condition(found).reason == "QuotaUnknown"
    assert policy.current_run(found.state) is None


@pytest.mark.parametrize(
    ("container", "reported", "reason"),
    [
        (RKE2, 8 * GIB, "BelowQuota"),
        (RKE2, 3 * GIB, "NearQuota"),
        ({"args": ["--config-file=/config", "--quota-backend-bytes=5"]}, 8 * GIB, "BelowQuota"),
        ({"command": ["/usr/local/bin/etcd", "--name=a"]}, 0, "NearQuota"),
        ({"command": ["sh", "-c", "exec etcd --name=a"]}, 0, "NearQuota"),
    ],
)
async def test_what_etcd_reports_counts_and_otherwise_its_default(container, reported, reason):
    assert space_condition(await seen(container, quota=reported)).reason == reason


async def test_the_alarm_is_cleared_only_after_a_rescue_that_made_room():
    full = await seen(RKE2, alarms=NOSPACE)
    run = policy.current_run(full.state)
    assert policy.next_step(full.state, run) == policy.Defragment("theirs", 7)
    run = run.model_copy(update={"member": "theirs"})

    smaller = await seen(RKE2, size=GIB, alarms=NOSPACE)
    assert policy.next_step(smaller.state, policy.after_success(run, 2 * GIB, 1)) == policy.DisarmAlarm()
    cleared = replace(smaller.state, space=replace(smaller.state.space, alarmed=False))
    assert policy.next_step(cleared, policy.after_success(run, 2 * GIB, 1)) == policy.Finish()

    in_vain = policy.after_success(run, 4096, 1)
    assert policy.next_step(full.state, in_vain) == policy.Finish()
    status, _ = outcome(None, full, in_vain)
    afterwards = await seen(RKE2, status.dump(), alarms=NOSPACE)
    assert policy.current_run(afterwards.state) is None
    assert "etcdctl alarm disarm" in space_condition(afterwards).message
