"""What stories do and look at, beyond what a user and the faults offer."""

import pytest
from aetcd import rpc

from common.api.record import Record
from controllers.cluster.resources.config_map import RECORD, encode, stored_record
from tests.sim import certificates
from tests.sim.faults import FOR_GOOD
from tests.sim.user import S3
from tests.sim.world.etcd.server import FATAL_FLAG
from tests.sim.world.kubernetes.api import PVC

PERSISTENT = {}
EMPTY_DIR = {"persistence": False}
LOCAL = {"storageClass": "local"}
STORAGES = {"argnames": "storage", "argvalues": [PERSISTENT, EMPTY_DIR], "ids": ["PVC", "emptyDir"]}
CRASHING = {FATAL_FLAG: 5000}
MENDED = {FATAL_FLAG: None}
NEW_OPTIONS = {"election-timeout": 1500}

# Time


def long_case(*values, id=None):
    """Parameters that only `make test-all` plays."""
    return pytest.param(*values, id=id, marks=pytest.mark.long)


def start(sim, **spec):
    sim.user.apply(**spec)
    sim.settle()
    sim.until(lambda: sim.client.is_served)


def start_with_backup(sim, **spec):
    """The cluster then has a write that its one backup lacks."""
    start(sim, backup={"s3": S3}, **spec)
    back_up(sim)
    assert sim.client.write()


def back_up(sim):
    sim.user.request("backup", "first")
    sim.until(lambda: sim.user.status.backup.last_name)


def exactly_until(sim, condition, within=300):
    """Returns at the very write to Kubernetes that makes it true, before anyone has reacted to that."""

    def stop(*_):
        if condition():
            sim.world.loop.stop()

    sim.world.api.listeners.append(stop)
    sim.until(condition, within)
    sim.world.api.listeners.remove(stop)


def next_event(sim, reason, within=300):
    """Waits for an Event with this reason, and returns it."""
    earlier = events(sim, reason)
    exactly_until(sim, lambda: events(sim, reason) != earlier, within)
    return next(event for event in events(sim, reason) if event not in earlier)


def says(sim, words, within=300):
    """Waits until Synchronized has these words, and returns the condition."""
    sim.until(lambda: words in sim.user.condition("Synchronized").message, within)
    return sim.user.condition("Synchronized")


def pass_time_without_the_operator(sim, seconds):
    """It is also the cheap way to let a deadline pass."""
    for name in sim.world.operator:
        sim.faults.stop_controller(name, seconds)
    sim.run(seconds + 0.1)


def restore(sim, point="latest"):
    """Returns the restore's status when it has ended."""
    sim.user.request_anew("restore", point)
    return end_of_restore(sim)


def end_of_restore(sim, within=300):
    def has_ended():
        status = sim.user.status.restore
        return status and status.request == request.strip() and not status.is_open

    request = next(value for key, value in sim.user.annotations.items() if key.endswith("/restore"))
    sim.until(has_ended, within)
    return sim.user.status.restore


def serves_again(sim, within=300):
    """Waits until a write is acknowledged, and returns the seconds that this took."""
    since = sim.time
    written = len(sim.client.acknowledged)
    sim.until(lambda: len(sim.client.acknowledged) > written, within)
    return sim.time - since


# What there is to see


def events(sim, *reasons):
    return [event for event in sim.world.api.list("Event") if event["reason"] in reasons]


def leader(sim):
    sim.until(sim.client.endpoints)
    return sim.client.endpoints()[0].leader


def members(sim):
    """etcd's membership, by the name of the Pod that each entry leads to."""
    peers = leader(sim).state.peers.values()
    return {peer.url.partition("://")[2].partition(".")[0]: peer for peer in peers}


def voters(sim):
    return sorted(name for name, peer in members(sim).items() if not peer.learner)


def named(*ordinals):
    return [f"main-{ordinal}" for ordinal in ordinals]


def cluster_id(sim):
    return leader(sim).state.cluster_id


def has_every_write(sim):
    return sim.client.acknowledged.keys() <= leader(sim).state.keys.keys()


def pods(sim):
    """Those of our members that a node runs, by ordinal."""
    return [pod for pod in map(sim.faults.pod, range(9)) if pod]


def versions(sim):
    return {str(pod.server.version) for pod in pods(sim)}


def disk(sim, ordinal):
    """That member's volume, unless someone has asked for its deletion."""
    claims = (f"main-{ordinal}", f"data-main-{ordinal}")
    return next((disk for disk in sim.world.disks.values() if disk.claim in claims and not disk.doomed_by), None)


def data(sim, ordinal):
    return disk(sim, ordinal) and disk(sim, ordinal).held


def record(sim):
    """As the operator has last written it. Status has it a moment later."""
    config_map = sim.world.api.get("ConfigMap", sim.user.namespace, "main-cluster-state")
    return (config_map and stored_record(config_map)) or Record()


# What someone does behind the operator's back


def etcdctl(sim, request):
    """It tries until etcd agrees, which after a member's start takes a few seconds."""
    sim.until(lambda: sim.client.call(request))


def remove_by_hand(sim, name):
    etcdctl(sim, rpc.MemberRemoveRequest(ID=members(sim)[name].id))


def kill_node(sim, ordinal):
    sim.faults.switch_off(sim.faults.pod(ordinal).node, FOR_GOOD)


def put_certificates(sim):
    for name, secret in certificates.secrets().items():
        sim.user.put_secret(name, secret)


def take_node_away(sim, ordinal):
    """Its Pod goes, and no node takes the next one. Its volume stays."""
    sim.faults.leave_no_room(ordinal, FOR_GOOD)
    sim.faults.delete_pod(sim.faults.pod(ordinal))


def replace_record(sim, new):
    """In every copy. None deletes them."""
    api = sim.world.api
    sim.faults.kill_controller("cluster")
    for body in (*api.list(PVC), *api.list("ConfigMap")):
        if stored_record(body):
            api.patch(body, {"metadata": {"annotations": {RECORD: new and encode(new)}}})
    if cluster := sim.user.cluster:
        api.set_status(cluster.raw, cluster.raw["status"] | {"record": new.dump()})
