"""Members are told apart by etcd's ID, whatever their URLs are."""

from dataclasses import replace
from datetime import timedelta

import pytest

from common.etcd.members import Peer
from controllers.cluster.plan import actions
from tests.support.stories import ask, passes, reaches, running


def with_https(world, *ordinals):
    for ordinal in ordinals:
        peer = world.etcd.peers[ordinal]
        world.etcd.peers[ordinal] = replace(peer, url=f"https://{peer.name}.elsewhere:2380")
    world.run()
    return world


def recorded(world):
    return [(member.name, member.id, member.peer_url) for member in world.record.members]


def membership(world):
    return [(peer.name, f"{peer.id:x}", peer.url) for _, peer in sorted(world.etcd.peers.items())]


def test_members_with_http_and_https_are_recorded_and_rolled_and_none_is_replaced():
    world = with_https(running(), 0, 2)
    before = membership(world)
    assert recorded(world) == before
    ask(world, config="new")
    world.run()
    assert {pod.config for pod in world.pods.values()} == {"new"}
    assert recorded(world) == membership(world) == before


@pytest.mark.parametrize("replicas", [1, 3, 5])
@pytest.mark.parametrize("lost", [0, 1])
def test_a_mixed_cluster_heals_and_is_resized(lost, replicas):
    world = with_https(running(), 0, 2)
    old_id = world.etcd.peers[lost].id
    world.volumes[lost].deleting = world.pods[lost].terminating = True
    ask(world, replicas=replicas)
    world.run()
    assert sorted(world.etcd.voters) == list(range(replicas)) and len(world.epochs) == 1
    assert old_id not in {peer.id for peer in world.etcd.peers.values()}
    assert recorded(world) == membership(world)


def test_a_member_that_is_not_ours_is_named_and_stops_every_change_of_membership():
    world = running()
    world.unknown_members.append(Peer(0xABC, "guest", "https://guest:2380", learner=True))
    ask(world, replicas=5)
    assert "etcdctl member remove abc" in reaches(world, "ForeignMember").why
    assert not any(isinstance(action, actions.MemberAction) for action in passes(world))
    world.unknown_members.clear()
    world.run()
    assert len(world.etcd.voters) == 5


def test_a_pod_on_a_dead_node_is_named_and_its_member_is_replaced_only_after_replace_after():
    world = running()
    world.pods[1].stuck, world.pods[1].terminating, old_id = world.now, True, world.etcd.peers[1].id
    taken, observed = passes(world), world.observe()
    assert observed.problem(observed.member(1)).reason == "NodeSilent"
    assert "kubectl delete pod m-1 --force" in taken[-1].why and world.etcd.peers[1].id == old_id
    ask(world, replace_after=timedelta(seconds=20))
    world.run()
    assert len(world.etcd.voters) == 3 and world.etcd.peers[1].id != old_id


def test_volumes_that_were_bound_crosswise_cost_no_other_member_its_data():
    world = running()
    peers, volumes = world.etcd.peers, world.volumes
    peers[1], peers[2] = replace(peers[1], id=peers[2].id), replace(peers[2], id=peers[1].id)  # etcdctl member update
    volumes[1], volumes[2] = volumes[2], volumes[1]
    world.run()
    assert recorded(world) == membership(world)
    kept = world.data(2)
    ask(world, requests={"replace-member": "m-1"})
    world.run()
    assert world.data(2) is kept and len(world.etcd.voters) == 3


def test_the_revision_ceiling_stays_above_every_revision_and_never_falls():
    world = running()
    assert world.record.revision_ceiling == 10**9
    for revision, ceiling in ((10**9 - 1000, 10**9), (10**9, 2 * 10**9), (5, 2 * 10**9)):
        world.etcd.acknowledged = revision
        world.catch_up()
        world.run()
        assert world.record.revision_ceiling == ceiling
