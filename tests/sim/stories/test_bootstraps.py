"""A cluster's first data: empty, from a backup, or found on volumes that are there already."""

from dataclasses import replace

import pytest

from common.gate import PERMIT
from tests.sim.changes import OPEN
from tests.sim.faults import FOR_GOOD
from tests.sim.stories.verbs import (
    EMPTY_DIR,
    NEW_OPTIONS,
    data,
    events,
    exactly_until,
    has_every_write,
    leader,
    members,
    next_event,
    pass_time_without_the_operator,
    pods,
    put_certificates,
    record,
    replace_record,
    restore,
    says,
    serves_again,
    start,
    start_with_backup,
    take_node_away,
    voters,
)
from tests.sim.user import S3

REBUILD = {"restore": {"ifMissing": "Empty"}}


def lose_cluster(sim):
    """Only its backup is left."""
    start_with_backup(sim, replicas=1)
    sim.user.delete_everything()
    sim.user.request("backup", None)
    sim.until(lambda: not sim.world.disks)


def delete_but_for_the_volumes(sim):
    sim.user.delete()
    sim.until(lambda: not pods(sim))


def test_a_new_cluster_starts_empty_only_in_a_folder_that_is_known_to_be_empty(sim):
    sim.faults.stop_controller("backup", 10)
    sim.faults.stop_store(FOR_GOOD)
    sim.user.apply(backup={"s3": S3})
    says(sim, "Waiting for the backup controller to look for backups")
    sim.reaches("Synchronized", "StoreUnavailable")
    assert not any(data(sim, ordinal) for ordinal in range(3))
    sim.faults.end()
    serves_again(sim)


def test_a_new_cluster_starts_empty_in_a_used_folder_only_if_the_spec_says_so(sim):
    lose_cluster(sim)
    sim.user.apply()
    sim.reaches("Synchronized", "BackupsExist")
    assert not data(sim, 0)
    sim.user.edit(bootstrap={"empty": True})
    serves_again(sim)
    assert len(sim.client.acknowledged.keys() & leader(sim).state.keys.keys()) == 1


def test_starting_empty_for_want_of_a_backup_warns_and_says_where_it_looked(sim):
    sim.user.apply(backup={"s3": S3}, bootstrap=REBUILD)
    event = next_event(sim, "Founding")
    assert event["type"] == "Warning" and "s3://backups/team/main/" in event["message"]
    serves_again(sim)


@pytest.mark.parametrize("is_acted_on", [True, False])
def test_an_answer_about_a_source_that_was_edited_bootstraps_nothing(sim, is_acted_on):
    lose_cluster(sim)
    backed_up = sim.promises.restored("latest").keys.keys()
    sim.user.apply(backup={"s3": S3 | {"prefix": "typo"}}, bootstrap=REBUILD)
    exactly_until(sim, lambda: record(sim).swap if is_acted_on else sim.user.status.prepared)
    sim.user.edit(backup={"s3": {"prefix": None}})
    sim.settle()
    assert backed_up and backed_up <= leader(sim).state.keys.keys()


@pytest.mark.parametrize(
    "change", [{"replicas": 1}, {"security": {"tls": {"peerSecret": "peer"}}}], ids=["size", "URLs"]
)
def test_a_bootstrap_that_changes_while_its_pods_are_pending_voids_their_permits(sim, change):
    put_certificates(sim)
    sim.user.apply(security=OPEN)
    exactly_until(sim, lambda: any(PERMIT in pod.body["metadata"]["annotations"] for pod in pods(sim)))
    first = record(sim).swap.epoch
    sim.user.edit(**change)
    sim.settle()
    assert record(sim).epoch != first and len(voters(sim)) == sim.user.cluster.spec.replicas


def test_an_empty_dir_member_that_is_about_to_start_is_not_bootstrapped_again(sim):
    sim.user.apply(replicas=1, storage=EMPTY_DIR)
    exactly_until(sim, lambda: pods(sim) and "terminated" in sim.faults.pod(0).container("gate").get("state", {}))
    sim.user.edit(options=NEW_OPTIONS)
    sim.settle()
    assert not events(sim, "Rebirth") and has_every_write(sim)


def test_a_storage_class_that_does_not_exist_is_named_at_bootstrap(sim):
    sim.user.apply(storage={"storageClass": "mistyped"})
    says(sim, "class 'mistyped' does not exist")


def test_a_volume_from_before_a_restore_is_still_kept_when_the_record_is_lost(sim):
    start_with_backup(sim)
    kept = data(sim, 2)
    take_node_away(sim, 2)
    sim.faults.lose_disk(sim.faults.pod(1))
    sim.reaches("Ready", "NoQuorum")
    pass_time_without_the_operator(sim, 60)
    assert restore(sim).phase == "Succeeded"
    delete_but_for_the_volumes(sim)
    replace_record(sim, None)
    sim.faults.end()
    sim.user.apply()
    sim.reaches("Synchronized", "VolumeKept")
    assert data(sim, 2) is kept


def move_peers(data):
    """As if it came from a cluster in another namespace."""
    data.state = data.state.copy()
    peers = data.state.peers.values()
    data.state.peers = {peer.id: replace(peer, url=peer.url.replace(".team.", ".production.")) for peer in peers}


@pytest.mark.parametrize("has_record", [True, False])
def test_a_copy_is_held_until_it_is_made_a_cluster_of_its_own(sim, has_record):
    start(sim, recovery={"onQuorumLoss": "Recover"})
    copied = record(sim).changed(peer_url=record(sim).peer_url.replace(".team.", ".production."))
    delete_but_for_the_volumes(sim)
    replace_record(sim, copied if has_record else None)
    for ordinal in range(3):
        move_peers(data(sim, ordinal))
    sim.user.apply()
    why = sim.reaches("Synchronized", "CopiedData")
    assert "production/main" in why and "restore=survivor#" in why
    sim.run(10)
    assert not sim.world.raft.servers
    assert restore(sim, "survivor").phase == "Succeeded"
    sim.settle()
    assert has_every_write(sim) and all(".team." in peer.url for peer in members(sim).values())


def test_one_copied_volume_stops_nobody(sim):
    start(sim)
    odd = data(sim, 0)
    take_node_away(sim, 0)
    sim.until(lambda: not sim.faults.pod(0))
    move_peers(odd)
    sim.faults.end()
    says(sim, "not this cluster's")
    assert sim.client.is_served and data(sim, 0) is odd
