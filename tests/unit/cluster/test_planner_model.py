"""Random changes and faults against the model, which checks the promises after every step."""

from dataclasses import replace
from datetime import timedelta
from random import Random

import pytest

from common.members import quorum
from common.units import parse_quantity
from common.versions import Version
from controllers.cluster import steps
from tests.support.model import BROKEN, CLASSES, FLAPPING, UNREADY, World

VERSIONS = [Version(3, 5, 37), Version(3, 6, 14), Version(3, 6, 18), Version(3, 7, 5)]


def change_spec(world):
    random, goal = world.random, world.goal
    request = {
        "restart": str(random.random()),
        "replace-member": f"m-{random.randrange(5)}#{random.random()}",
        "restore": f"latest#{random.randrange(3)}",
    }
    kind = random.choice(list(request))
    choices = [
        {"replicas": random.choice([1, 2, 3, 3, 4, 5] + [0] * goal.persistent)},
        {"config": random.choice(["a", "b", "c", BROKEN, UNREADY, FLAPPING])},
        {"version": random.choice(VERSIONS) if world.record.settled else goal.version},
        {"storage_class": random.choice(list(CLASSES))},
        {"volume_size": str(parse_quantity(goal.volume_size) + 2**30)},
        {"replace_after": random.choice([None, timedelta(seconds=20)])},
        {"requests": goal.requests | {kind: request[kind]}},
    ]
    world.goal = replace(goal, **random.choice(choices))


def harm(world, ordinal, how):
    pod, volume = world.pods[ordinal], world.volumes[ordinal]
    if how == "cut off":
        pod.cut_off = not pod.cut_off
    elif how == "delete Pod":
        pod.terminating = True
    elif how == "delete claim":
        volume.deleting, pod.terminating = world.goal.persistent, True
    elif volume.data:
        volume.data = replace(volume.data, corrupt=True) if how == "corrupt" else None
        pod.stage = "down" if pod.stage == "running" else pod.stage


def inject_fault(world):
    """Any fault that leaves a majority's data."""
    if not (world.pods and world.etcd) or world.record.swap:
        return
    ordinal = world.random.choice(list(world.pods))

    def lasts(other):
        going = other in world.pods and world.pods[other].terminating and not world.goal.persistent
        return other != ordinal and world.intact(other) and not (going or world.volumes[other].deleting)

    # A second member that is about to be the only one must not lose its data either.
    voters = world.etcd.voters
    spare = sum(map(lasts, voters)) >= quorum(len(voters)) and not world.pods[ordinal].permit
    faults = (
        ["cut off"] + ["delete Pod"] * world.goal.persistent + ["delete Pod", "delete claim", "wipe", "corrupt"] * spare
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
    world.goal = replace(world.goal, config="final", replicas=world.goal.replicas or 3)
    last = world.run(lambda step: step is None or getattr(step, "reason", "") == "UnsafeVersion")
    assert sorted(world.etcd.voters) == sorted(world.pods) == list(range(world.goal.replicas))
    assert last or {pod.version for pod in world.pods.values()} == {world.goal.version}
    if world.goal.persistent:
        wanted = (world.goal.storage_class, parse_quantity(world.goal.volume_size))
        assert {(v.storage_class, v.size) for v in world.volumes.values() if not v.deleting} == {wanted}
    taken = [s.record.restore.request for s in world.story if getattr(s, "reason", "") == "RestoreRequested"]
    assert len(taken) == len(set(taken))


def lose_majority(seed, **goal):
    world = World(Random(seed), replicas=[3, 5][seed % 2], **goal)
    world.run()
    victims = world.random.sample(list(world.pods), quorum(len(world.pods)))
    for ordinal in victims:
        harm(world, ordinal, world.random.choice(["delete claim", "wipe", "corrupt"]))
    return world, victims


@pytest.mark.parametrize("seed", range(10))
def test_a_lost_majority_is_only_reported_until_the_survivor_is_asked_for(seed):
    world, victims = lose_majority(seed)
    survivors = {ordinal: world.data(ordinal) for ordinal in world.pods if ordinal not in victims}
    step = world.run(lambda step: getattr(step, "reason", "") == "QuorumLost")
    for _ in range(50):
        world.tick(1)
        assert isinstance(world.reconcile(), steps.Wait)
    assert "restore=survivor" in step.why
    assert all(world.data(ordinal) is data for ordinal, data in survivors.items())

    world.goal = replace(world.goal, requests={"restore": "survivor"})
    world.run()
    assert (world.record.restore.phase, len(world.epochs)) == ("Succeeded", 2)


@pytest.mark.parametrize("seed", range(10))
def test_recover_acts_on_proof_and_never_on_silence(seed):
    world, _ = lose_majority(seed, recover=True)
    world.run()
    assert (world.record.restore.point, world.record.restore.phase) == ("survivor", "Succeeded")

    epoch = world.record.epoch
    for pod in world.pods.values():
        pod.cut_off = True
    world.now += timedelta(days=1)
    for _ in range(50):
        world.tick(1)
        assert isinstance(world.reconcile(), steps.Wait)
    assert world.record.epoch == epoch
