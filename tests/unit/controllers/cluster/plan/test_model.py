"""Random changes and faults against the model, which checks the promises after every action."""

from dataclasses import replace
from datetime import timedelta
from random import Random

import pytest

from common.etcd.members import quorum
from common.etcd.versions import Version
from common.kube.quantity import parse_quantity
from controllers.cluster.plan import actions
from tests.support.model import World
from tests.support.model_faults import VERSIONS, change_spec, harm, inject_fault


def settle(world):
    """A person gives up the volumes that are kept. No removal by the operator may end that way."""
    action = world.run(lambda action: action is None or action.reason in ("UnsafeVersion", "VolumeKept"))
    if not action or action.reason != "VolumeKept":
        return action
    for ordinal in world.record.kept:
        data = world.data(ordinal)
        assert data is None or data.epoch != world.record.epoch
        world.volumes[ordinal].deleting = True
    return world.run(lambda action: action is None or action.reason == "UnsafeVersion")


@pytest.mark.parametrize("seed", range(120))
def test_the_promises_hold_through_changes_faults_and_crashes_and_the_cluster_converges(seed):
    random = Random(seed)
    world = World(random, replicas=random.choice([1, 3, 5]), persistent=seed % 4 > 0, version=random.choice(VERSIONS))
    for _ in range(300):
        if random.random() < 0.04:
            change_spec(world)
        if random.random() < 0.04:
            inject_fault(world)
        world.tick(chance=0.6)
        world.reconcile(crash=random.random() < 0.3)

    for pod in world.pods.values():
        pod.cut_off = False
    world.desired = replace(world.desired, config="final", replicas=world.desired.replicas or 3)
    if settle(world):
        # The planner may refuse only a jump. The way there must then work, one minor version at a time.
        wanted, running = world.desired.version, Version.parse(world.record.version)
        assert abs(wanted.minor - running.minor) == 2
        for version in (VERSIONS[2], wanted):
            world.desired = replace(world.desired, version=version)
            world.run()
    assert sorted(world.etcd.voters) == sorted(world.pods) == list(range(world.desired.replicas))
    assert {pod.version for pod in world.pods.values()} == {world.desired.version}
    assert {peer.urls for peer in world.etcd.peers.values()} == {(world.desired.peer_urls[o],) for o in world.pods}
    if world.desired.persistent:
        wanted = (world.desired.storage_class, parse_quantity(world.desired.volume_size))
        assert {
            (v.storage_class, v.size) for o, v in world.volumes.items() if not v.deleting and o not in world.record.kept
        } == {wanted}
    taken = [s.record.restore.request for s in world.story if getattr(s, "reason", "") == "RestoreRequested"]
    assert len(taken) == len(set(taken))


def lose_majority(seed, **desired):
    world = World(Random(seed), replicas=[3, 5][seed % 2], **desired)
    world.run()
    victims = world.random.sample(list(world.pods), quorum(len(world.pods)))
    for ordinal in victims:
        harm(world, ordinal, world.random.choice(["delete PVC", "wipe", "corrupt"]))
    return world, victims


@pytest.mark.parametrize("seed", range(10))
def test_a_lost_majority_is_only_reported_until_the_survivor_is_asked_for(seed):
    world, victims = lose_majority(seed)
    survivors = {ordinal: world.data(ordinal) for ordinal in world.pods if ordinal not in victims}
    action = world.run(lambda action: getattr(action, "reason", "") == "QuorumLost")
    for _ in range(50):
        world.tick(1)
        assert isinstance(world.reconcile(), actions.Wait)
    assert "restore=survivor" in action.why
    assert all(world.data(ordinal) is data for ordinal, data in survivors.items())

    world.desired = replace(world.desired, requests={"restore": "survivor"})
    world.run()
    assert (world.record.restore.phase, len(world.epochs)) == ("Succeeded", 2)


@pytest.mark.parametrize("seed", range(10))
def test_recover_acts_on_evidence_and_never_on_silence(seed):
    world, _ = lose_majority(seed, recover=True)
    world.run()
    assert (world.record.restore.point, world.record.restore.phase) == ("survivor", "Succeeded")

    epoch = world.record.epoch
    for pod in world.pods.values():
        pod.cut_off = True
    world.now += timedelta(days=1)
    for _ in range(50):
        world.tick(1)
        assert isinstance(world.reconcile(), actions.Wait)
    assert world.record.epoch == epoch
