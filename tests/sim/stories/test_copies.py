"""A cluster with two stores, either of which fails."""

from datetime import timedelta

import pytest

from tests.sim.faults import FOR_GOOD
from tests.sim.stories.verbs import data, events, leader, next_event, restore, serves_again, start
from tests.sim.user import COPY, S3, SECRETS

WITH_COPY = {"s3": S3, "copies": [COPY], "continuous": {"interval": "2s"}}
STORES = {"argnames": "store", "argvalues": ["", "far"], "ids": ["first", "copy"]}


def begin(sim, **backup):
    start(sim, replicas=1, backup=WITH_COPY | backup)
    sim.reaches("CopiesReady", "Copied")


def stop(sim, store):
    (sim.faults.stop_copy if store else sim.faults.stop_store)(FOR_GOOD)


def other(store):
    return "" if store else "far"


def bucket(sim, store):
    return sim.promises.stores()[store].store.bucket


def names(sim, store, part=""):
    """Of its objects, without the store's prefix."""
    root = sim.promises.stores()[store].root
    return {key.removeprefix(root) for key in bucket(sim, store).keys if part in key}


def holds_every_write(sim, store, within, undone=frozenset()):
    """Whether that store alone soon restores all that has been acknowledged until now."""
    written = sim.client.acknowledged.keys() - undone

    def has_them():
        sim.run(1)
        state = sim.promises.restored("latest", store)
        return state and written <= state.keys.keys()

    return sim.happens(has_them, within)


def back_up(sim):
    before = sim.user.status.backup.last_name
    sim.user.request_anew("backup")
    sim.until(lambda: sim.user.status.backup.last_name != before)
    return sim.user.status.backup.last_name


def drilled(sim):
    return sim.user.status.backup.last_drill_copy


def lose_cluster(sim):
    sim.user.delete_everything()
    sim.until(lambda: not sim.world.disks)


def test_every_write_reaches_the_copy_within_twice_the_interval(sim):
    begin(sim)
    for _ in range(3):
        assert sim.client.write()
        assert holds_every_write(sim, "far", within=4)
    back_up(sim)
    sim.until(lambda: sim.user.status.backup.copies[0].copied_until > sim.user.status.backup.last_success_time, 10)
    assert names(sim, "far", "/snapshots/") == names(sim, "", "/snapshots/")


@pytest.mark.parametrize(**STORES)
def test_backups_go_on_without_a_store_which_then_catches_up(sim, store):
    begin(sim)
    stop(sim, store)
    assert "no answer" in sim.reaches("CopiesReady", "StoreUnavailable", within=30)
    assert holds_every_write(sim, other(store), within=10)
    taken = back_up(sim)
    assert sim.user.condition("BackupReady").status == "True"
    sim.faults.end()
    sim.reaches("CopiesReady", "Copied", within=30)
    assert holds_every_write(sim, store, within=5) and sim.promises.restored(taken, store)
    assert not (events(sim, "BackupsLost") or sim.user.status.backup.lost_time)


@pytest.mark.long
def test_a_copy_that_was_behind_when_the_first_store_failed_is_made_whole(sim):
    begin(sim)
    sim.faults.stop_copy(FOR_GOOD)
    back_up(sim)
    sim.run(10)
    sim.faults.end()
    sim.faults.stop_store(FOR_GOOD)
    sim.run(5)
    assert holds_every_write(sim, "far", within=20)
    assert not sim.user.status.backup.lost_time


@pytest.mark.long
def test_a_timeline_that_only_a_dead_store_has_is_no_rival_when_that_returns(sim):
    begin(sim)
    sim.faults.stop_copy(FOR_GOOD)
    assert restore(sim).phase == "Succeeded"
    sim.until(lambda: len(names(sim, "", "timeline.json")) == 2)
    back_up(sim)
    undone = sim.client.acknowledged.keys() - leader(sim).state.keys.keys()
    unseen = sim.user.status.backup.timeline
    sim.faults.end()
    sim.faults.stop_store(FOR_GOOD)
    sim.until(lambda: sim.user.status.backup.timeline != unseen)
    sim.faults.end()
    sim.reaches("CopiesReady", "Copied")
    assert holds_every_write(sim, "", 10, undone) and holds_every_write(sim, "far", 5, undone)
    assert sim.user.condition("BackupReady").status == "True"


@pytest.mark.long
def test_a_first_store_that_lists_but_takes_no_writes_is_passed_over(sim):
    begin(sim)
    sim.faults.refuse_uploads(FOR_GOOD)
    assert sim.promises.restored(back_up(sim), "far")
    assert holds_every_write(sim, "far", within=10)
    assert "quota" in sim.reaches("CopiesReady", "StoreUnavailable")


@pytest.mark.parametrize("store", ["", pytest.param("far", marks=pytest.mark.long)], ids=["first", "copy"])
def test_a_rebuild_needs_only_one_store(sim, store):
    begin(sim)
    written = set(sim.client.acknowledged)
    assert holds_every_write(sim, other(store), within=5)
    dead = bucket(sim, store)
    lose_cluster(sim)
    stop(sim, store)
    sim.user.apply(bootstrap={"restore": {"point": "latest --accept-loss"}})
    assert "no answer" in next_event(sim, "StoreLeftOut")["message"]
    assert dead.unanswered <= 2, "only the first listing of each of two loops waits for a dead store"
    serves_again(sim)
    assert written <= leader(sim).state.keys.keys()


@pytest.mark.parametrize("bootstrap", [{}, {"restore": {"ifMissing": "Empty"}}], ids=["plain", "ifMissing"])
def test_no_answer_from_a_copy_is_no_evidence_of_an_empty_folder(sim, bootstrap):
    sim.faults.stop_copy(FOR_GOOD)
    sim.user.apply(replicas=1, backup=WITH_COPY, bootstrap=bootstrap)
    assert "the copy far" in sim.reaches("BackupReady", "StoreUnavailable")
    assert not sim.happens(lambda: data(sim, 0), 20)
    sim.faults.end()
    serves_again(sim)


@pytest.mark.long
@pytest.mark.parametrize(**STORES)
def test_emptying_one_store_deletes_nothing_in_the_other_and_is_made_good(sim, store):
    begin(sim)
    sim.run(5)
    kept = names(sim, other(store))
    for key in list(bucket(sim, store).keys):
        bucket(sim, store).delete(key)
    sim.until(lambda: kept <= names(sim, store), 700)
    assert kept <= names(sim, other(store))
    assert holds_every_write(sim, store, within=10)


def test_a_new_copy_gets_what_retention_keeps_and_each_store_is_pruned(sim):
    start(sim, replicas=1, backup={"s3": S3, "retention": {"keepLast": 2}})
    taken = [back_up(sim) for _ in range(3)]
    turn = "team/main/.turns/one"
    sim.world.bucket.put(turn, b"")
    sim.user.edit(backup={"copies": [COPY]})
    sim.until(lambda: len(names(sim, "far", "/snapshots/")) == 4)
    taken.append(back_up(sim))

    def backups(store):
        manifests = names(sim, store, "/snapshots/") & names(sim, store, ".json")
        return sorted(name.rpartition("/")[2].removesuffix(".json") for name in manifests)

    sim.until(lambda: backups("") == backups("far") == taken[-2:], 70)
    assert turn in sim.world.bucket.keys and not names(sim, "far", ".turns")


@pytest.mark.long
def test_what_one_store_has_pruned_is_not_copied_back_from_a_locked_one(sim):
    locked = COPY | {"s3": COPY["s3"] | {"objectLock": {"mode": "Compliance", "duration": "24h"}}}
    start(sim, replicas=1, backup={"s3": S3, "copies": [locked], "retention": {"keepLast": 1}})
    first = back_up(sim)
    sim.until(lambda: len(names(sim, "far", first)) == 2)
    sim.world.skip(timedelta(hours=24, minutes=-1))
    for key in [key for key in bucket(sim, "far").keys if first in key]:  # as if it had been copied a day late
        bucket(sim, "far").put(key, bucket(sim, "far").objects[key][1])
    sim.world.skip(timedelta(minutes=2))
    second = back_up(sim)
    sim.until(lambda: len(names(sim, "far", second)) == 2 and not names(sim, "", first))
    sim.faults.kill_controller("backup")
    assert not sim.happens(lambda: names(sim, "", first), 30)
    assert len(names(sim, "far", first)) == 2


@pytest.mark.long
def test_a_cluster_that_has_stopped_still_finishes_copying_and_then_writes_nothing(sim):
    begin(sim)
    sim.faults.stop_copy(FOR_GOOD)
    sim.user.edit(replicas=0)
    sim.until(lambda: names(sim, "", "seal") and not sim.user.status.replicas)
    sim.faults.kill_controller("backup")
    sim.faults.end()
    sim.until(lambda: names(sim, "far", "seal"))
    assert holds_every_write(sim, "far", within=1)
    sim.run(130)
    version = sim.user.cluster.resource_version
    sim.run(700)
    assert sim.user.cluster.resource_version == version


@pytest.mark.long
def test_a_restore_goes_through_while_the_first_store_is_down(sim):
    begin(sim)
    sim.faults.stop_store(FOR_GOOD)
    assert restore(sim).phase == "Succeeded"
    serves_again(sim)
    assert names(sim, "far", "seal")


@pytest.mark.long
def test_drills_take_turns_and_a_store_that_fails_keeps_its_turn(sim):
    start(sim, replicas=1, backup={"s3": S3, "copies": [COPY], "drill": {"schedule": "* * * * *"}})
    back_up(sim)
    for store in ("", "far", ""):
        sim.until(lambda store=store: sim.user.status.backup.last_drill_time and drilled(sim) == store, 130)
    (key,) = (key for key in bucket(sim, "far").keys if key.endswith(".zst"))
    bucket(sim, "far").put(key, bytes(len(bucket(sim, "far").objects[key][1])))
    assert "from the copy far" in sim.reaches("BackupVerified", "DrillFailed")
    assert not sim.happens(lambda: sim.user.condition("BackupVerified").status == "True", 130)
    bucket(sim, "far").delete(key)
    sim.reaches("BackupVerified", "DrillPassed", within=800)
    assert drilled(sim) == "far"


def test_a_mistake_in_a_copy_stops_no_backup(sim):
    start(sim, replicas=1, backup={"s3": S3})
    sim.user.edit(backup={"copies": [COPY | {"s3": COPY["s3"] | {"credentialsSecret": "late"}}]})
    assert "spec.backup.copies[far].s3.credentialsSecret" in sim.reaches("CopiesReady", "InvalidSpec")
    taken = back_up(sim)
    sim.user.put_secret("late", SECRETS["s3"])
    sim.until(lambda: sim.promises.restored(taken, "far"), 20)
    sim.user.edit(backup={"copies": None})
    sim.until(lambda: not (sim.user.condition("CopiesReady").reason or sim.user.status.backup.copies))


@pytest.mark.long
def test_a_copy_takes_the_place_of_a_first_store_that_is_gone(sim):
    begin(sim)
    timeline = sim.user.status.backup.timeline
    sim.faults.stop_store(FOR_GOOD)
    sim.user.edit(backup={"s3": COPY["s3"], "copies": None})
    sim.settle()
    assert holds_every_write(sim, "", within=10)
    assert sim.user.status.backup.timeline == timeline and not sim.user.status.backup.lost_time


@pytest.mark.long
def test_a_standby_without_data_copies_nothing(sim):
    start(sim, replicas=1, backup={"s3": S3})
    back_up(sim)
    lose_cluster(sim)
    sim.user.request("backup", None)
    written = []
    sim.world.stores.listeners.append(lambda key, _: written.append(key))
    sim.user.apply(standby=True, backup=WITH_COPY)
    sim.until(lambda: sim.user.condition("StandbyReady").status == "True")
    assert not sim.happens(lambda: any("/.turns/" not in key for key in written), 60)


def test_a_timeline_whose_header_is_only_in_a_store_that_is_down_is_no_rival_later(sim):
    begin(sim)
    stop(sim, "")
    copy = bucket(sim, "far")
    for key in [key for key in copy.keys if key.endswith("/timeline.json")]:  # not copied yet
        copy.delete(key)
    sim.user.request_anew("backup")
    sim.until(lambda: len(events(sim, "TimelineBegun")) == 2)
    sim.run(10)
    sim.faults.end()
    sim.run(60)
    sim.user.request_anew("backup")
    sim.until(lambda: not sim.user.cluster.open_request("backup"))
    assert not events(sim, "SecondWriter")
