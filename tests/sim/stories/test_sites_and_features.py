"""Where two sites meet the other features: rebuilds, copies, hibernation, emptyDirs and changed settings."""

import json

import pytest

from tests.sim.faults import FOR_GOOD
from tests.sim.sites import FIRST, SECOND, SMALL, STORES, backup_of, says, serves_alone, sites
from tests.sim.stories.verbs import events, kill_node, leader, record
from tests.sim.world import operator
from tests.sim.world.loop import VirtualClock

REBUILDS = {"restore": {"point": "latest", "ifMissing": "Empty"}}
long = pytest.mark.long


@pytest.fixture
def both():
    with sites() as simulated:
        yield simulated
        print(simulated.summary())


def move(both, old, new):
    new.user.edit(standby=False)
    old.user.edit(standby=True)
    serves_alone(both, new)


def lose_the_secret_of_the_copy(site):
    (copy,) = site.user.spec["backup"]["copies"]
    site.user.edit(backup={"copies": [copy | {"s3": copy["s3"] | {"credentialsSecret": "gone"}}]})


def lacks(site, writer):
    return writer.client.acknowledged.keys() - leader(site).state.keys.keys()


def test_a_lost_site_that_is_rebuilt_from_git_waits_for_its_turn(both):
    east, west = both
    both.start(**SMALL, bootstrap=REBUILDS)
    both.run(15)
    east.user.delete_everything()
    both.take_over(west)
    serves_alone(both, west)
    east.user.apply()
    says(both, east, "Ready", "AwaitingHandover")
    assert both.serving == [west]
    move(both, west, east)
    assert not lacks(east, west)


@long
def test_a_standby_that_is_applied_again_while_it_waits_goes_on_waiting(both):
    east, west = both
    both.start(**SMALL, bootstrap=REBUILDS)
    west.user.edit(standby=False)
    says(both, west, "Ready", "AwaitingHandover")
    west.user.delete()
    both.run(5)
    west.user.apply()
    says(both, west, "Ready", "AwaitingHandover")
    both.run(20)
    assert both.serving == [east]


def test_two_standbys_on_an_empty_folder_say_how_to_begin(both):
    east, _ = both
    for site in both:
        site.user.apply(**SMALL, backup=backup_of(site.world.name), standby=True, bootstrap=REBUILDS)
    assert "apply it with standby: false" in says(both, east, "StandbyReady", "NoPoint")
    east.user.delete()
    both.run(5)
    east.user.apply(standby=False)
    serves_alone(both, east)


@long
def test_a_site_whose_clock_is_behind_can_hand_back(both, monkeypatch):
    east, west = both
    both.start(**SMALL)
    monkeypatch.setattr(operator, "VirtualClock", lambda loop, _: VirtualClock(loop, -20))
    for name in west.world.operator:
        west.faults.kill_controller(name)
    both.run(40)
    move(both, east, west)
    move(both, west, east)


@long
def test_a_site_on_empty_dirs_that_has_lost_its_pods_becomes_a_standby(both):
    east, west = both
    both.start(**SMALL, storage={"persistence": False})
    both.run(15)
    east.faults.lose_site(FOR_GOOD)
    both.take_over(west)
    both.until(lambda: west.client.is_served)
    east.user.delete("Pod", "main-0", force=True)
    east.faults.end()
    both.until(lambda: east.user.status.record.standby, within=120)


@long
def test_a_seal_promises_nothing_once_the_site_has_woken_unseen(both):
    east, west = both
    both.start(**SMALL)
    east.user.edit(replicas=0)
    both.until(lambda: east.user.status.record.asleep and not both.serving)
    for store in STORES:
        east.faults.cut_link(store, FOR_GOOD)
    east.user.edit(replicas=1)
    both.until(lambda: east.client.is_served)
    both.run(40)
    assert "lose what the other site has written" in west.user.condition("StandbyReady").message


def test_a_seal_promises_nothing_once_another_site_has_the_turn(both):
    east, west = both
    both.start(**SMALL)
    west.user.edit(standby=False)
    east.user.edit(standby=True)
    both.until(lambda: west.user.status.record.epoch)
    for store in STORES:
        west.faults.cut_link(store, FOR_GOOD)
    both.until(lambda: west.client.is_served)
    both.run(40)
    assert "lose what the other site has written" in east.user.condition("StandbyReady").message


@long
def test_a_new_site_that_misses_a_store_can_take_over_without_a_loss(both):
    east, west = both
    both.start(**SMALL)
    west.faults.cut_link(SECOND, FOR_GOOD)
    west.user.edit(standby=False)
    east.user.edit(standby=True)
    both.until(lambda: "lose nothing" in west.user.condition("StandbyReady").message)
    assert "kubectl etcd takeover" in west.user.condition("Ready").message
    both.take_over(west)
    both.until(lambda: west.client.is_served)
    assert not lacks(west, east)


def test_a_store_that_takes_no_writes_stops_nobody(both):
    east, west = both
    both.start(**SMALL)
    both.world.stores[SECOND].is_read_only = True
    west.user.edit(standby=False)
    east.user.edit(standby=True)
    for _ in range(12):
        both.run(5)
        assert east.client.is_served
    assert "the copy other" in east.user.condition("Synchronized").message
    both.world.stores[SECOND].is_read_only = False
    serves_alone(both, west)


def test_a_takeover_that_was_withdrawn_does_not_run_later(both):
    east, west = both
    both.start(**SMALL)
    for store in STORES:
        west.faults.cut_link(store, FOR_GOOD)
    both.take_over(west)
    both.until(lambda: events(west, "TakeoverRequested"))
    west.user.request("takeover", None)
    both.run(10)
    west.faults.end()
    both.run(45)
    assert both.serving == [east]


@long
def test_one_store_is_enough_for_both_sites_when_the_other_has_no_secret(both):
    east, west = both
    both.start(**SMALL)
    both.run(20)
    lose_the_secret_of_the_copy(east)
    both.take_over(west)
    says(both, east, "Ready", "TakenOver", within=30)
    both.until(lambda: west.client.is_served and east.user.status.record.standby)
    both.take_over(east)
    both.until(lambda: east.client.is_served, within=120)


@long
def test_a_standby_that_follows_to_a_new_folder_late_hands_nothing_over_there(both):
    east, west = both
    both.start(**SMALL)
    move(both, east, west)
    west.user.edit(backup={"folder": "team/new"})
    both.run(100)
    east.user.edit(standby=False)
    west.user.edit(standby=True)
    both.until(lambda: events(west, "HandedOver"))
    east.user.edit(backup={"folder": "team/new"})
    serves_alone(both, east)


@long
def test_a_key_restore_at_a_standby_is_refused(both):
    east, west = both
    both.start(**SMALL)
    move(both, east, west)
    east.user.request("restore-keys", json.dumps({"point": "latest", "prefixes": ["/app/"]}))
    both.until(lambda: east.user.status.restore_keys and east.user.status.restore_keys.phase == "Failed")
    assert "is a standby" in east.user.status.restore_keys.message


@long
def test_the_open_timeline_of_a_site_that_was_taken_over_holds_up_no_handover(both):
    east, west = both
    both.start(**SMALL)
    east.faults.stop_controller("cluster", FOR_GOOD)
    both.take_over(west)
    both.until(lambda: west.client.is_served)
    both.run(40)
    east.user.delete_everything()
    east.faults.end()
    both.run(30)
    east.user.apply(standby=True)
    says(both, east, "StandbyReady", "Verified")
    move(both, west, east)


@long
def test_a_site_does_not_stop_while_a_stranger_writes_to_its_folder():
    with sites(count=3) as three:
        east, west, north = three
        three.start(**SMALL)
        three.has_taken_over = True  # two are meant to serve
        north.user.delete()
        three.run(5)
        north.user.apply(standby=False, bootstrap={"empty": True})
        says(three, east, "BackupReady", "SecondWriter")
        east.user.edit(standby=True)
        west.user.edit(standby=False)
        three.until(lambda: "--abandon" in east.user.condition("Synchronized").message)
        three.run(20)
        assert east.client.is_served


@long
def test_a_site_that_has_stopped_still_fills_a_copy_that_was_behind(both):
    east, west = both
    both.start(**SMALL)
    both.run(30)
    east.user.edit(standby=True)
    both.until(lambda: east.user.status.record.seal)
    both.world.stores[SECOND].is_read_only = True
    both.until(lambda: east.user.status.record.standby)
    both.run(5)
    both.world.stores[SECOND].is_read_only = False
    both.run(60)
    west.faults.cut_link(FIRST, FOR_GOOD)
    both.take_over(west)
    both.until(lambda: west.client.is_served)
    assert not lacks(west, east)


@pytest.mark.parametrize("outage", [5, pytest.param(FOR_GOOD, marks=long)])
def test_a_rebuild_waits_a_while_for_the_store_that_has_the_last_writes(outage):
    with sites(count=1) as one:
        (east,) = one
        one.has_taken_over = outage == FOR_GOOD  # writes are lost only then
        one.start(**SMALL, bootstrap=REBUILDS)
        one.run(20)
        east.faults.cut_link(SECOND, 35)
        one.run(15)
        east.client.is_idle = True
        one.run(15)
        east.user.delete_everything()
        one.run(10)
        east.faults.cut_link(FIRST, outage)
        east.user.apply()
        one.until(lambda: east.user.condition("Ready").status == "True")
        assert bool(lacks(east, east)) == bool(events(east, "StoreLeftOut")) == (outage == FOR_GOOD)


@long
def test_a_site_that_was_sealed_when_it_hibernated_keeps_no_volumes_after_a_takeover(both):
    both.start(**SMALL)
    east, west = both
    east.user.edit(replicas=0)
    both.until(lambda: record(east).asleep)
    both.take_over(west)
    both.until(lambda: record(east).standby and west.client.is_served)
    east.user.edit(replicas=1)
    move(both, west, east)


@long
def test_a_takeover_in_the_middle_of_a_recovery_keeps_the_volumes(both):
    both.start(**SMALL | {"replicas": 3})
    east, west = both
    for ordinal in (1, 2):
        east.faults.lose_disk(east.faults.pod(ordinal))
    says(both, east, "Ready", "QuorumLost")
    east.faults.refuse_permits(FOR_GOOD)
    east.user.request("restore", "survivor")
    both.until(lambda: record(east).swap)
    both.take_over(west)
    both.until(lambda: record(east).standby)
    both.run(20)
    assert 0 in record(east).kept


@long
def test_a_waiting_pod_on_a_node_that_has_died_does_not_hold_up_the_move_back(both):
    both.start(**SMALL | {"replicas": 3})
    east, west = both
    move(both, east, west)
    east.user.edit(standby=False)
    both.until(lambda: all((pod := east.faults.pod(ordinal)) and pod.gate_status for ordinal in range(3)))
    kill_node(east, 2)
    both.run(60)
    east.user.delete("Pod", "main-2")  # as Kubernetes does after five minutes
    west.user.edit(standby=True)
    both.until(lambda: east.client.is_served, within=60)
    east.faults.end()
    both.until(lambda: len(east.client.endpoints()) == 3)


@long
def test_a_standby_with_nothing_to_start_from_can_be_applied_again_as_the_first_site(both):
    for site in both:
        site.user.apply(backup=backup_of(site.world.name), standby=True, **SMALL)
    _, west = both
    both.run(5)
    both.take_over(west)
    both.until(lambda: "delete this EtcdCluster" in west.user.condition("Ready").message)
    both.run(10)
    assert not west.world.api.list("PersistentVolumeClaim")


def test_a_handover_waits_for_the_only_store_that_has_the_last_writes(both):
    both.start(**SMALL)
    east, west = both
    both.until(lambda: west.user.condition("StandbyReady").status == "True")
    west.user.edit(standby=False)
    both.until(lambda: record(west).standby.candidacy)
    west.faults.stop_controller("cluster", 60)
    east.user.edit(standby=True)
    both.until(lambda: west.user.status.site.grant)
    grant = west.user.status.site.grant
    second = both.world.stores[SECOND]
    east.faults.stop_controller("backup", FOR_GOOD)
    for key in [key for key in second.keys if "/changes/" in key or ".seal." in key]:  # not copied yet
        second.delete(key)
    west.faults.cut_link(FIRST, 300)
    both.until(lambda: west.client.is_served, within=500)
    assert west.user.status.restore.revision >= grant.revision
    assert both.acknowledged.keys() <= leader(west).state.keys.keys()
