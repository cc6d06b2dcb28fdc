"""Space is judged by the volume that each member really has."""

from unittest.mock import AsyncMock, Mock

import pytest

from common.api.cluster import Cluster
from common.etcd.members import MemberState, Peer
from common.etcd.target import Probe
from common.etcd.versions import DEFAULT
from common.kube.quantity import parse_quantity
from common.system import CLOCK
from controllers.defrag_schedule.observe import observe
from controllers.defrag_schedule.status import space_condition
from defrag import policy

MIB, GIB = 2**20, 2**30


async def seen(
    quota,
    declared="1Gi",
    capacity="",
    empty_dir=None,
    size=1,
    in_use=1,
    answers=True,
    name="etcd",
    flags=(),
    options=None,
):
    volume = {"persistentVolumeClaim": {"claimName": "data-main-0"}} if empty_dir is None else {"emptyDir": empty_dir}
    etcd = {"name": name, "args": [f"--quota-backend-bytes={quota}", *flags]}
    pod = {"metadata": {"name": "main-0"}, "spec": {"containers": [etcd], "volumes": [{"name": "data", **volume}]}}
    pod["spec"]["initContainers"] = [{"name": "gate"}]
    pvc = {"metadata": {"name": "data-main-0"}, "status": {"capacity": {"storage": capacity}} if capacity else {}}
    state = MemberState(1, 1, DEFAULT, 1, db_size=size * MIB, db_size_in_use=in_use * MIB)
    probe = Probe("main-0", None, state, (Peer(1, "main-0", "", False),)) if answers else Probe("main-0")
    spec = {"storage": {} if empty_dir is None else {"emptyDir": empty_dir}, "options": options or {}}
    metadata = {"name": "main", "namespace": "team"}
    cluster = Cluster({"metadata": metadata, "spec": spec, "status": {"record": {"volumeSize": declared}}})
    context = Mock(
        clock=CLOCK, cluster=cluster, probe=AsyncMock(return_value=[probe]), children=AsyncMock(return_value=[pvc])
    )
    context.pods = AsyncMock(return_value=[pod])
    return await observe(context)


async def action(*arguments, **options):
    observed = (await seen(*arguments, **options)).state
    return (run := policy.current_run(observed)) and policy.next_step(observed, run)


@pytest.mark.parametrize(
    ("quota", "volume", "words"),
    [
        (4 * GIB, {}, "spec.storage.size"),
        (4 * GIB, {"answers": False}, "a quota of 4.0 GiB"),
        (4 * GIB, {"declared": "16Gi", "capacity": "1Gi"}, "volume of 1.0 GiB"),
        (4 * GIB, {"declared": "16Gi", "empty_dir": {"sizeLimit": "1Gi"}}, "spec.storage.emptyDir.sizeLimit"),
        (900 * MIB, {}, "a quota of 900.0 MiB"),
        (-1, {}, "no quota"),
    ],
)
async def test_a_quota_that_the_volume_cannot_hold_is_named_while_it_is_empty(quota, volume, words):
    condition = space_condition(await seen(quota, **volume))
    assert (condition.reason, condition.warning) == ("QuotaExceedsVolume", True) and words in condition.message


@pytest.mark.parametrize("volume", [{"capacity": "16Gi"}, {"empty_dir": {}}, {"empty_dir": {"sizeLimit": "0"}}])
async def test_a_volume_that_is_larger_than_declared_holds_more(volume):
    assert space_condition(await seen(4 * GIB, **volume)).reason == "BelowQuota"
    assert await action(4 * GIB, size=3500, in_use=2000, **volume) == policy.Defragment("main-0")


@pytest.mark.parametrize("declared", ["64Mi", "512Mi", "1Gi", "8Gi"])
async def test_the_default_quota_fits_with_a_full_copy(declared):
    quota = parse_quantity(declared) // 4
    space = (await seen(quota, declared, size=quota // MIB, in_use=quota // MIB)).state.space
    assert not space.overcommitted and space.members[0].fits_a_copy


async def test_a_member_is_rescued_while_its_volume_still_has_room_for_that():
    assert await action(4 * GIB, size=200, in_use=100) is None
    assert await action(4 * GIB, size=450, in_use=100) == policy.Defragment("main-0")
    assert "no room for a copy" in (await action(4 * GIB, "16Gi", "1Gi", size=600, in_use=300)).why


@pytest.mark.parametrize("odd", [{"quota": "9" * 5000}, {"name": "other"}, {"capacity": "5n"}])
async def test_a_pod_that_we_did_not_write_raises_nothing(odd):
    assert (await seen(**{"quota": MIB} | odd)).state.space.members[0].size == MIB


@pytest.mark.parametrize(
    ("count", "options", "reason"),
    [(10000, {}, "LogUnbounded"), (1365, {}, "BelowQuota"), (10000, {"snapshot-count": 10000}, "BelowQuota")],
)
async def test_a_member_that_an_earlier_release_started_is_named_until_its_log_is_bounded(count, options, reason):
    flags = [f"--snapshot-count={count}"]
    assert space_condition(await seen(GIB, "8Gi", flags=flags, options=options)).reason == reason
