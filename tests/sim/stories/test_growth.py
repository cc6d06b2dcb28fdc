"""With storage.maxSize, a cluster that fills needs nobody."""

import pytest
from aetcd import rpc

from tests.sim import sources
from tests.sim.changes import CLOSED_WINDOW
from tests.sim.faults import FOR_GOOD
from tests.sim.sites import sites
from tests.sim.stories.verbs import (
    NEW_OPTIONS,
    events,
    exactly_until,
    has_every_write,
    kill_node,
    leader,
    pods,
    record,
    start,
)
from tests.sim.user import S3
from tests.sim.world.kubernetes.api import PVC

MIB = 2**20
GROWING = {"size": "1Gi", "maxSize": "3Gi"}


def fill(sim, mib):
    """Until there is that much live data, by 12 MiB in ten seconds. Every write must be taken."""
    while leader(sim).state.in_use < mib * MIB:
        assert sim.client.add_live_data(12 * MIB)
        sim.run(10)


def sizes(sim):
    """Each member's volume and quota, in MiB."""
    return {(pod.disk.capacity // MIB, pod.server.quota // MIB) for pod in pods(sim) if pod.server}


@pytest.mark.parametrize("window", [pytest.param(None, marks=pytest.mark.long), CLOSED_WINDOW], ids=bool)
def test_the_volumes_and_the_quota_grow_before_a_write_is_refused(sim, window):
    start(sim, storage=GROWING, maintenance=window)
    assert sim.client.add_live_data(160 * MIB)
    fill(sim, 270)
    assert sizes(sim) == {(2048, 512)}
    assert sim.user.cluster.generation == 1
    assert has_every_write(sim)


@pytest.mark.long
def test_a_restart_for_the_larger_quota_waits_for_the_window_while_it_can(sim):
    start(sim, replicas=1, storage=GROWING, maintenance=CLOSED_WINDOW)
    assert sim.client.add_live_data(190 * MIB)
    sim.reaches("Synchronized", "AwaitingWindow")
    assert sizes(sim) == {(2048, 256)}


def test_a_size_that_was_raised_by_hand_gives_its_quota_in_time_too(sim):
    start(sim, replicas=1, storage=GROWING, maintenance=CLOSED_WINDOW)
    sim.user.edit(storage={"size": "2Gi"})
    sim.reaches("Synchronized", "AwaitingWindow")
    assert sim.client.add_live_data(220 * MIB)
    sim.until(lambda: sizes(sim) == {(2048, 512)}, within=60)


def test_a_growth_that_stalls_lets_no_other_change_past_the_window(sim):
    start(sim, replicas=1, storage=GROWING, maintenance=CLOSED_WINDOW)
    sim.user.edit(options=NEW_OPTIONS)
    sim.faults.stall_expansions(FOR_GOOD)
    assert sim.client.add_live_data(220 * MIB)
    sim.reaches("Synchronized", "ExpansionStalled")
    assert not events(sim, "Restart")
    sim.faults.end()
    sim.until(lambda: sizes(sim) == {(2048, 512)}, within=60)


def test_growth_ends_at_the_limit_and_status_says_so_in_time(sim):
    start(sim, replicas=1, storage=GROWING | {"maxSize": "1536Mi"})
    assert sim.client.add_live_data(190 * MIB)
    sim.until(lambda: sizes(sim) == {(1536, 384)})
    assert sim.settle().user.condition("StorageCanGrow").status == "True"
    assert sim.client.add_live_data(90 * MIB)
    assert "raise spec.storage.maxSize" in sim.reaches("StorageCanGrow", "NearMaxSize")
    assert sim.user.status.health.dump() == {"state": "Degraded", "reason": "NearMaxSize"}
    sim.user.edit(storage={"maxSize": "8Gi"})
    sim.until(lambda: sizes(sim) == {(3072, 768)})


@pytest.mark.long
def test_a_burst_that_outruns_the_growth_stops_writes_only_for_a_while(sim):
    start(sim, storage=GROWING)
    while sim.client.add_live_data(8 * MIB):
        pass
    assert not sim.client.is_served
    sim.until(lambda: sim.client.is_served, within=120)
    assert sizes(sim.settle()) == {(2048, 512)}


@pytest.mark.long
def test_a_cluster_that_fills_while_a_member_is_down_needs_nobody_either(sim):
    start(sim, storage=GROWING)
    kill_node(sim, 1)
    sim.run(60)
    while sim.client.add_live_data(32 * MIB):
        pass
    sim.until(lambda: sim.client.is_served, within=120)
    assert sim.client.add_live_data(32 * MIB)
    sim.faults.end()
    assert sizes(sim.settle()) == {(2048, 512)} and has_every_write(sim)


def test_neither_applying_the_manifest_again_nor_dropping_the_limit_undoes_the_growth(sim):
    start(sim, replicas=1, storage=GROWING)
    assert sim.client.add_live_data(190 * MIB)
    sim.until(lambda: sizes(sim) == {(2048, 512)})
    sim.settle().user.delete()
    sim.run(10)
    sim.user.apply(replicas=3, storage={"maxSize": None})
    assert sizes(sim.settle()) == {(2048, 512)}
    assert not sim.user.condition("StorageCanGrow").reason


@pytest.mark.parametrize(
    ("spec", "reason"),
    [
        ({"storage": GROWING | {"storageClass": "local"}}, "CannotExpand"),
        ({"storage": GROWING, "options": {"quota-backend-bytes": "256Mi"}}, "QuotaIsFixed"),
    ],
)
def test_what_would_prevent_growth_is_named_before_it_is_needed(sim, spec, reason):
    start(sim, replicas=1, **spec)
    sim.reaches("StorageCanGrow", reason, within=1)
    assert sim.client.add_live_data(190 * MIB)
    sim.run(30)
    assert sizes(sim) == {(1024, 256)} and not events(sim, "Grow", "Remove")


@pytest.mark.parametrize("edit", [{"paused": True}, {"options": {"snapshot-cuont": 1}}], ids=["paused", "invalid"])
def test_status_promises_no_growth_while_the_operator_would_make_none(sim, edit):
    start(sim, replicas=1, storage=GROWING)
    sim.user.edit(**edit)
    sim.reaches("StorageCanGrow", "OnHold", within=5)
    assert sim.client.add_live_data(240 * MIB)
    assert "do as StorageCanGrow says" in sim.reaches("SpaceAvailable", "NearQuota", within=30)
    sim.user.revert()
    sim.until(lambda: sizes(sim) == {(2048, 512)})


def test_volumes_above_the_limit_are_not_said_to_grow_to_it(sim):
    start(sim, replicas=1, storage={"maxSize": "4Gi"})
    assert "have 8Gi, and grow no further" in sim.user.condition("StorageCanGrow").message


@pytest.mark.long
def test_a_growth_that_stalls_is_reported_and_a_lower_limit_takes_it_back(sim):
    start(sim, replicas=1, storage=GROWING)
    sim.faults.stall_expansions(FOR_GOOD)
    assert sim.client.add_live_data(190 * MIB)
    sim.reaches("Stalled", "ExpansionStalled")
    assert sim.user.condition("StorageCanGrow").reason == "OnHold"
    sim.user.edit(storage={"maxSize": "1Gi"})
    sim.reaches("Synchronized", "Synchronized")
    assert sizes(sim) == {(1024, 256)}


def test_a_member_that_is_down_does_not_hide_a_growth_that_stalls(sim):
    start(sim, storage=GROWING)
    sim.faults.stall_expansions(FOR_GOOD)
    assert sim.client.add_live_data(190 * MIB)
    exactly_until(sim, lambda: sim.user.condition("StorageCanGrow").message == "The volumes are growing to 2Gi.", 30)
    kill_node(sim, 1)
    sim.reaches("StorageCanGrow", "OnHold")


def test_an_adopted_cluster_whose_quota_is_nearly_its_volume_grows_while_a_defragmentation_still_fits(sim):
    sources.aenix(sim.world, sim.user, replicas=1)
    sim.reaches("Synchronized", "AwaitingAdoption")
    sim.user.edit(storage={"maxSize": "32Gi"})
    sim.user.request("adopt", "yes")
    sim.reaches("Synchronized", "Synchronized")
    assert sizes(sim) == {(4096, 3891)}
    assert sim.client.add_live_data(800 * MIB)
    sim.until(lambda: sizes(sim) == {(8192, 3891)}, within=60)
    assert not events(sim.settle(), "Remove")


def test_a_rebuild_gets_volumes_that_fit_its_backup_and_the_log_after_it(sim, monkeypatch):
    start(sim, replicas=1, storage=GROWING, backup={"s3": S3, "continuous": {}})
    revision = sim.client.call(rpc.PutRequest(key=b"/large", value=bytes(MIB))).header.revision
    sim.until(lambda: sim.user.status.backup.archived_revision >= revision)
    sim.user.delete_everything()
    sim.run(10)
    # The simulated backups are tiny, so it is the share that is made small. The snapshot alone would still fit.
    monkeypatch.setattr("controllers.cluster.plan.rollout.growth._SHARE", 1e-3)
    sim.user.apply(bootstrap={"restore": {}})
    sim.until(lambda: record(sim).epoch)
    assert [pvc["spec"]["resources"]["requests"]["storage"] for pvc in sim.world.api.list(PVC)] == ["3Gi"]
    assert sizes(sim.settle()) == {(3072, 768)}


@pytest.mark.long
def test_a_site_whose_turn_comes_again_grows_to_fit_the_other_sites_data(monkeypatch):
    with sites() as both:
        both.start(replicas=1, storage=GROWING)
        east, west = both
        east.user.edit(standby=True)
        west.user.edit(standby=False)
        both.until(lambda: both.serving == [west] and west.user.is_content)
        monkeypatch.setattr("controllers.cluster.plan.rollout.growth._SHARE", 1e-9)
        west.user.edit(standby=True)
        east.user.edit(standby=False)
        both.until(lambda: east.user.status.record.swap)
        assert record(east).volume_size == "3Gi"
        both.until(lambda: both.serving == [east] and sizes(east) == {(3072, 768)})
