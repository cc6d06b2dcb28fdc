"""Random changes and faults against the model, which checks the promises after every action."""

from dataclasses import replace
from datetime import timedelta
from random import Random

import pytest

from common.etcd.members import quorum
from common.etcd.versions import Version
from common.kube.quantity import parse_quantity
from controllers.cluster.plan import actions
from controllers.cluster.plan.state import Node
from tests.support.model import BROKEN, CLASSES, FLAPPING, UNREADY, World

VERSIONS = [Version(3, 5, 37), Version(3, 6, 14), Version(3, 6, 18), Version(3, 7, 5)]


def change_spec(world):
    random, desired = world.random, world.desired
    request = {
        "restart": str(random.random()),
        "replace-member": f"m-{random.randrange(5)}#{random.random()}",
        "restore": f"latest#{random.randrange(3)}",
    }
    kind = random.choice(list(request))
    choices = [
        {"replicas": random.choice([1, 2, 3, 3, 4, 5] + [0] * desired.persistent)},
        {"config": random.choice(["a", "b", "c", BROKEN, UNREADY, FLAPPING])},
        {"version": random.choice(VERSIONS) if world.record.settled else desired.version},
        {"storage_class": random.choice(list(CLASSES))},
        {"volume_size": str(parse_quantity(desired.volume_size) + 2**30)},
        {"replace_after": random.choice([None, timedelta(seconds=20)])},
        {"requests": desired.requests | {kind: request[kind]}},
    ]
    world.desired = replace(desired, **random.choice(choices))


def harm(world, ordinal, how):
    pod, volume = world.pods[ordinal], world.volumes[ordinal]
    if how == "cut off":
        pod.cut_off = not pod.cut_off
    elif how == "delete Pod":
        pod.terminating = True
    elif how == "delete PVC":
        volume.deleting, pod.terminating = world.desired.persistent, True
    elif how == "delete Node":
        volume.node, pod.terminating = Node("gone", ready=False, retired="has been deleted"), True
        volume.data, pod.stage = None, "down" if pod.stage == "running" else pod.stage
    elif volume.data:
        volume.data = replace(volume.data, corrupt=True) if how == "corrupt" else None
        pod.stage = "down" if pod.stage == "running" else pod.stage


def inject_fault(world):
    """Any fault that leaves a majority's data."""
    if not (world.pods and world.etcd) or world.record.swap:
        return
    ordinal = world.random.choice(list(world.pods))

    def lasts(other):
        going = other in world.pods and world.pods[other].terminating and not world.desired.persistent
        return other != ordinal and world.intact(other) and not (going or world.volumes[other].deleting)

    # A second member that is about to be the only one must not lose its data either.
    voters = world.etcd.voters
    spare = sum(map(lasts, voters)) >= quorum(len(voters)) and not world.pods[ordinal].permit
    faults = (
        ["cut off"]
        + ["delete Pod"] * world.desired.persistent
        + ["delete Pod", "delete PVC", "delete Node", "wipe", "corrupt"] * spare
    )
    harm(world, ordinal, world.random.choice(faults))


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
    if world.run(lambda action: action is None or getattr(action, "reason", "") == "UnsafeVersion"):
        # The planner may refuse only a jump. The way there must then work, one minor version at a time.
        wanted, running = world.desired.version, Version.parse(world.record.version)
        assert abs(wanted.minor - running.minor) == 2
        for version in (VERSIONS[2], wanted):
            world.desired = replace(world.desired, version=version)
            world.run()
    assert sorted(world.etcd.voters) == sorted(world.pods) == list(range(world.desired.replicas))
    assert {pod.version for pod in world.pods.values()} == {world.desired.version}
    if world.desired.persistent:
        wanted = (world.desired.storage_class, parse_quantity(world.desired.volume_size))
        assert {(v.storage_class, v.size) for v in world.volumes.values() if not v.deleting} == {wanted}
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
