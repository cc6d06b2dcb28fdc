"""Lost disks and lost quorums, and the data of members that have left."""

from dataclasses import replace

import pytest
from aetcd import rpc

from tests.sim.faults import FOR_GOOD
from tests.sim.stories.verbs import (
    STORAGES,
    cluster_id,
    data,
    disk,
    end_of_restore,
    etcdctl,
    events,
    has_every_write,
    leader,
    members,
    named,
    next_event,
    pass_time_without_the_operator,
    pods,
    record,
    remove_by_hand,
    replace_record,
    restore,
    says,
    serves_again,
    start,
    take_node_away,
    voters,
)


def give_up(sim, ordinal):
    """What VolumeKept says to do."""
    if sim.user.cluster.spec.is_persistent:
        sim.user.delete("PersistentVolumeClaim", f"data-main-{ordinal}")
    else:
        sim.user.delete("Pod", f"main-{ordinal}")


def remove_unnoticed(sim, ordinal):
    """Its etcd hangs, so it never learns of its removal."""
    sim.faults.freeze_etcd(sim.faults.pod(ordinal), FOR_GOOD)
    remove_by_hand(sim, f"main-{ordinal}")
    return data(sim, ordinal)


def test_a_member_with_an_empty_disk_leaves_and_joins_again_on_that_disk(sim):
    start(sim)
    old_id = members(sim)["main-2"].id
    sim.faults.lose_disk(sim.faults.pod(2))
    pass_time_without_the_operator(sim, 10)
    empty = disk(sim, 2)
    assert "its volume is empty" in next_event(sim, "Remove")["message"]
    next_event(sim, "Join")
    next_event(sim, "Promote")
    sim.settle()
    assert disk(sim, 2) is empty
    assert empty.held.member_id == members(sim)["main-2"].id != old_id


@pytest.mark.parametrize("replicas", [1, 2])
def test_with_fewer_than_three_members_a_lost_disk_is_a_lost_quorum(sim, replicas):
    start(sim, replicas=replicas)
    sim.faults.lose_disk(sim.faults.pod(0))
    sim.reaches("Ready", "QuorumLost")
    sim.run(10)
    assert not events(sim, "Remove", "Discard", "Join")


def test_a_lost_majority_is_only_reported_until_the_survivor_is_asked_for(sim):
    start(sim)
    last = data(sim, 2)
    sim.faults.corrupt(sim.faults.pod(0))
    sim.faults.wipe(sim.faults.pod(1))
    assert "restore=survivor" in sim.reaches("Ready", "QuorumLost")
    sim.run(10)
    assert data(sim, 2) is last and not sim.user.status.restore
    assert restore(sim, "survivor").phase == "Succeeded"
    sim.settle()
    assert voters(sim) == named(0, 1, 2) and has_every_write(sim)


def test_recover_acts_on_evidence_and_never_on_silence(sim):
    start(sim, recovery={"onQuorumLoss": "Recover"})
    for pod in pods(sim)[:2]:
        sim.faults.lose_disk(pod)
    next_event(sim, "Restored")
    sim.settle()
    assert sim.user.status.restore.request == "survivor"

    recovered = cluster_id(sim)
    for pod in pods(sim):
        sim.faults.cut_off(pod.node, FOR_GOOD)
    sim.until(lambda: not sim.user.status.ready)
    pass_time_without_the_operator(sim, 3600)
    sim.run(30)
    assert sim.user.status.restore.phase == "Succeeded"
    sim.faults.end()
    sim.settle()
    assert cluster_id(sim) == recovered


@pytest.mark.parametrize(**STORAGES)
def test_a_member_that_is_merely_missing_from_the_membership_keeps_its_data_until_a_person_decides(sim, storage):
    start(sim, storage=storage)
    kept = remove_unnoticed(sim, 2)
    why = sim.reaches("Synchronized", "VolumeKept")
    assert ("delete pod main-2" if storage else "delete pvc data-main-2") in why
    sim.run(10)
    assert data(sim, 2) is kept
    give_up(sim, 2)
    sim.settle()
    assert voters(sim) == named(0, 1, 2)


@pytest.mark.parametrize(**STORAGES)
def test_scaling_down_takes_no_data_that_is_in_doubt(sim, storage):
    start(sim, replicas=4, storage=storage)
    kept = remove_unnoticed(sim, 3)
    sim.user.edit(replicas=3)
    sim.reaches("Synchronized", "VolumeKept")
    assert data(sim, 3) is kept and voters(sim) == named(0, 1, 2)
    give_up(sim, 3)
    sim.settle()
    assert [pod.name for pod in pods(sim)] == named(0, 1, 2)


def test_a_member_that_its_peers_have_told_of_its_removal_is_replaced(sim):
    start(sim)
    remove_by_hand(sim, "main-2")
    next_event(sim, "Promote")
    sim.settle()
    assert voters(sim) == named(0, 1, 2)


def test_a_removal_that_the_record_does_not_know_of_deletes_nothing(sim):
    """An earlier release has made it, or the record has been put back."""
    start(sim)
    before = record(sim)
    sim.faults.refuse_removals(FOR_GOOD)
    sim.user.request("replace-member", "main-2")
    sim.until(lambda: record(sim).discardable)
    sim.user.request("replace-member", None)
    replace_record(sim, before)
    sim.faults.end()
    kept = remove_unnoticed(sim, 2)
    sim.reaches("Synchronized", "VolumeKept")
    assert data(sim, 2) is kept


def test_a_removal_that_was_given_up_justifies_no_later_deletion(sim):
    start(sim, replicas=4)
    sim.faults.refuse_removals(FOR_GOOD)
    sim.user.edit(replicas=3)
    says(sim, "Removing main-3")
    sim.user.edit(replicas=4)
    sim.settle()
    sim.faults.end()
    kept = remove_unnoticed(sim, 3)
    sim.reaches("Synchronized", "VolumeKept")
    assert data(sim, 3) is kept


def test_a_member_whose_removal_was_only_noted_may_still_be_ahead_of_the_survivor(sim):
    start(sim)
    sim.faults.refuse_removals(FOR_GOOD)
    sim.user.request("replace-member", "main-2")
    says(sim, "Removing main-2")
    kept = data(sim, 2)
    sim.faults.lose_disk(sim.faults.pod(1))
    take_node_away(sim, 2)
    sim.reaches("Ready", "NoQuorum")
    sim.user.request("restore", "survivor")
    next_event(sim, "Restoring")
    pass_time_without_the_operator(sim, 120)
    assert "main-2" in end_of_restore(sim).caveat
    sim.reaches("Synchronized", "VolumeKept")
    assert data(sim, 2) is kept


def test_a_restore_of_an_earlier_release_ends_without_a_person(sim):
    """That release did not note which volumes may go."""
    start(sim)
    sim.faults.corrupt(sim.faults.pod(0))
    sim.faults.lose_disk(sim.faults.pod(1))
    sim.reaches("Ready", "QuorumLost")
    sim.user.request("restore", "survivor")
    next_event(sim, "EpochBegun")
    replace_record(sim, record(sim).changed(discardable=[]))
    sim.settle()
    assert voters(sim) == named(0, 1, 2)


def test_a_record_that_missed_a_growth_starts_every_member_that_has_a_volume(sim):
    start(sim, replicas=1)
    before = record(sim)
    sim.user.edit(replicas=3)
    sim.settle()
    grown = members(sim)
    sim.user.delete()
    sim.until(lambda: not pods(sim))
    replace_record(sim, before)
    sim.user.apply()
    sim.settle()
    assert members(sim) == grown


def test_a_member_that_is_not_ours_is_named_and_stops_every_change_of_membership(sim):
    start(sim)
    etcdctl(sim, rpc.MemberAddRequest(peerURLs=["https://guest.elsewhere:2380"], isLearner=True))
    sim.user.edit(replicas=1)
    assert f"etcdctl member remove {members(sim)['guest'].id:x}" in sim.reaches("Synchronized", "ForeignMember")
    sim.run(10)
    assert voters(sim) == named(0, 1, 2)
    remove_by_hand(sim, "guest")
    sim.settle()
    assert voters(sim) == named(0)


def is_recorded(sim):
    recorded = {(member.name, member.id, member.peer_url) for member in sim.user.status.record.members}
    return recorded == {(peer.name, f"{peer.id:x}", peer.url) for peer in members(sim).values()}


def test_volumes_that_were_bound_crosswise_cost_no_other_member_its_data(sim):
    def update_urls(state):
        state.peers = state.peers | {one.id: replace(one, url=other.url), other.id: replace(other, url=one.url)}

    start(sim)
    one, other = map(members(sim).get, named(1, 2))
    sim.world.raft.commit(leader(sim), update_urls)
    for ordinal, crossed in ((1, data(sim, 2)), (2, data(sim, 1))):
        sim.faults.kill_etcd(sim.faults.pod(ordinal))
        disk(sim, ordinal).write(disk(sim, ordinal).data, crossed)
    serves_again(sim)
    sim.settle()
    assert is_recorded(sim)
    kept = data(sim, 2)
    sim.user.request("replace-member", "main-1")
    sim.settle()
    assert data(sim, 2) is kept and members(sim)["main-1"].id not in (one.id, other.id)
