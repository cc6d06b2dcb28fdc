"""Random changes and faults for the model."""

from dataclasses import replace
from datetime import timedelta

from common.api.spec import Tls
from common.etcd.members import quorum
from common.etcd.versions import Version
from common.kube.quantity import parse_quantity
from controllers.cluster.plan.member import Node
from tests.support.model import BROKEN, CLASSES, FLAPPING, PEER_TLS, UNREADY, URLS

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
        random.choice([PEER_TLS, {"peer_urls": URLS, "tls": Tls()}]),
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
    if ordinal >= len(URLS):  # one of the source's
        return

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
