"""What one cluster feels of a tenant in another namespace that makes the controllers as much work as it can."""

import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from datetime import timedelta
from functools import partial
from statistics import median

from backup.format.layout import backup_name, segment_key, snapshot_key
from benchmarks.figures import Figure, in_turns, seconds
from benchmarks.members import _PEERS_SETTLE, _make_follow
from benchmarks.memory_store import memory_store
from benchmarks.plain import voters
from benchmarks.stage import as_list, encrypted_backups, fill, namespaces
from common.api.names import API_VERSION
from common.system import CLOCK
from sandbox.layout import NODE_IP
from tests.support.node import EtcdCluster, get, wait
from tests.support.s3 import dripping

_CROWD, _VARIABLES, _SPACES = 135, 20_000, 60_000
_HOURS, _SEGMENTS_AN_HOUR = 30 * 24, 450  # one is written after four fifths of the default interval
_PROD_SECONDS = 3


def _create(tenant, specs):
    """Not `apply`, which would copy a large spec into an annotation that has no room for it."""
    kind = {"apiVersion": API_VERSION, "kind": "EtcdCluster"}
    bodies = (kind | {"metadata": {"name": name}, "spec": spec} for name, spec in specs.items())
    tenant.kubectl("create", "-f-", input=as_list(bodies))


def _s3_at(tenant, endpoint):
    secret = tenant.secret("s3", AWS_ACCESS_KEY_ID="any", AWS_SECRET_ACCESS_KEY="any")
    return {"bucket": "backups", "endpoint": endpoint, "credentialsSecret": secret}


@contextmanager
def _prodding(prod):
    """A controller that has seen a spec rests, so the tenant keeps giving it news."""
    done = threading.Event()

    def repeat():
        while True:
            prod(str(time.time_ns()))
            if done.wait(_PROD_SECONDS):
                return

    with ThreadPoolExecutor(1) as pool:
        prods = pool.submit(repeat)
        try:
            yield
        finally:
            done.set()
    prods.result()


@contextmanager
def _slow_store(tenant):
    """They hibernate, which leaves the node's CPU alone and does not spare the backup controller their listings."""

    def most_complain():
        statuses = [cluster.get("status", {}) for cluster in get("EtcdCluster", tenant.namespace)]
        made = all(status.get("observedGeneration") for status in statuses)  # their making is not what is measured
        conditions = [(found["type"], found["status"]) for status in statuses for found in status.get("conditions", [])]
        return made and conditions.count(("BackupReady", "False")) > _CROWD / 2

    with dripping(b"HTTP/1.1 200 OK\r\nContent-Length: 100000\r\n\r\n", host=NODE_IP) as store:
        spec = {"replicas": 0, "backup": {"s3": _s3_at(tenant, store.endpoint)}}
        _create(tenant, {f"c{number}": spec for number in range(_CROWD)})
        wait(most_complain, pause=2)
        yield


@contextmanager
def _large_spec(tenant, spec):
    """No scheduler takes its Pod."""
    spec.setdefault("podTemplate", {}).setdefault("spec", {})["schedulerName"] = "nobody"
    _create(tenant, {tenant.name: spec | {"replicas": 1}})
    wait(lambda: tenant.status.get("observedGeneration"))
    with _prodding(lambda mark: tenant.patch(labels={"mark": mark})):
        yield


def _many_variables(tenant):
    env = [{"name": f"V{number}", "value": "1"} for number in range(_VARIABLES)]
    return _large_spec(tenant, {"podTemplate": {"spec": {"containers": [{"name": "etcd", "env": env}]}}})


def _long_point(tenant):
    point = f"2026-01-31{' ' * _SPACES}x"
    return _large_spec(tenant, {"backup": {"s3": tenant.s3()}, "bootstrap": {"restore": {"point": point}}})


def _month(root, lineage):
    """The objects of an earlier epoch of this lineage, with a backup every hour. Only a restore would open them."""
    epoch, first = "0-month", CLOCK.now() - timedelta(hours=_HOURS)
    for hour in range(_HOURS):
        taken, revision = first + timedelta(hours=hour), 1 + hour * _SEGMENTS_AN_HOUR
        name, facts = backup_name(taken), {"format": 1, "reason": "schedule", "continuous": True, "sha256": "0" * 64}
        facts |= {"name": name, "file": f"{name}.db.zst", "time": taken.isoformat(), "epoch": epoch, "lineage": lineage}
        facts |= {"revision": revision, "revisionAtMost": revision, "size": 1, "storedSize": 1}
        yield snapshot_key(root, epoch, f"{name}.json"), json.dumps(facts).encode()
        yield snapshot_key(root, epoch, facts["file"]), b"x"
        for number in range(1, _SEGMENTS_AN_HOUR + 1):
            seen = int((taken.timestamp() + 3600 * number / _SEGMENTS_AN_HOUR) * 1e6)
            yield segment_key(root, epoch, revision + number, revision + number, seen, seen, ".zst"), b"x"


@contextmanager
def _long_window(tenant):
    with memory_store(NODE_IP) as (bucket, endpoint):
        tenant.apply(replicas=1).settled()
        bucket.fill(_month(f"{tenant.namespace}/{tenant.name}/", tenant.status["record"]["lineage"]))
        tenant.patch(backup={"s3": _s3_at(tenant, endpoint), "continuous": {"window": "30d"}})
        _back_up(tenant)
        with _prodding(lambda mark: tenant.put(mark) and tenant.request("backup", mark)):  # each one lists and prunes
            yield


def _back_up(cluster):
    assert not cluster.finished("backup", str(time.time_ns())).get("lastError")


def _heal(cluster):
    before = wait(lambda: voters(cluster))
    _make_follow(cluster, member := max(before), before)
    time.sleep(_PEERS_SETTLE)
    return seconds(lambda: (cluster.lose_volumes(member), wait(lambda: voters(cluster) not in (None, before))))


_TENANTS = {
    f"{_CROWD} clusters whose store sends a byte every 10 s": _slow_store,
    f"a spec with {_VARIABLES:,} `env` entries": _many_variables,
    f"a `point` with {_SPACES:,} spaces": _long_point,
    f"a 30-day window of {_HOURS * _SEGMENTS_AN_HOUR:,} segments": _long_window,
}


def beside_tenants(rounds):
    def trial(trouble):
        with namespaces() as (namespace,):
            tenant = EtcdCluster(namespace)
            with trouble(tenant):
                neighbour.settled()
                backup = median(seconds(partial(_back_up, neighbour)) for _ in range(3))
                healing = _heal(neighbour)
            tenant.kubectl("delete", "etcdclusters", "--all", "--wait=false")
            wait(lambda: not get("EtcdCluster", namespace) and not get("StatefulSet", namespace), pause=1)
        return backup, healing

    with namespaces() as (namespace,):
        neighbour = EtcdCluster(namespace)
        fill(neighbour.apply(backup=encrypted_backups(neighbour) | {"retention": {"keepLast": 1}}).settled(), 50)
        _back_up(neighbour)
        alone, *beside = in_turns(rounds, *(partial(trial, trouble) for trouble in (nullcontext, *_TENANTS.values())))
    for tenant, samples in zip(_TENANTS, beside, strict=True):
        for place, work in enumerate(("A backup of 50 MB", "A lost volume to three ready voters")):
            ours, floor = ([sample[place] for sample in found] for found in (samples, alone))
            yield Figure(f"{work}, beside {tenant}", "s", "1.5", ours, "alone", floor)
