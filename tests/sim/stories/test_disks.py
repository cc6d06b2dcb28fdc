"""Slow disks, and where leadership goes."""

import pytest
from prometheus_client import REGISTRY

from tests.sim.faults import FOR_GOOD
from tests.sim.stories.verbs import events, leader, pods, start

CLUSTER = {"etcd_namespace": "team", "etcd_cluster": "main"}


def metric(name, **labels):
    return REGISTRY.get_sample_value(f"etcd_operator_{name}", CLUSTER | labels)


def test_leadership_leaves_a_disk_that_stays_slow_and_does_not_follow_the_slowness_around(sim):
    start(sim)
    sim.reaches("DiskHealthy", "FastEnough")
    first = leader(sim).pod
    changes = metric("leader_changes_total")
    sim.faults.slow_disk(first, FOR_GOOD)
    assert first.name in sim.reaches("DiskHealthy", "SlowFsync", within=150)
    sim.until(lambda: leader(sim).pod is not first, within=30)
    assert metric("disk_slow", member=first.name) == 1
    sim.until(lambda: metric("leader_changes_total") == changes + 1, within=40)

    second = leader(sim).pod
    sim.faults.end()
    sim.faults.slow_disk(second, FOR_GOOD)
    sim.faults.kill_controller("defrag")
    sim.run(20)
    assert first.name in sim.user.condition("DiskHealthy").message
    sim.until(lambda: sim.user.condition("DiskHealthy").message.startswith(f"{second.name}:"))
    sim.run(40)
    assert leader(sim).pod is second and len(events(sim, "Lead")) == 1
    sim.faults.end()
    sim.reaches("DiskHealthy", "FastEnough", within=150)


def test_a_slow_moment_is_no_slow_disk(sim):
    start(sim)
    for _ in range(2):
        sim.faults.slow_disk(leader(sim).pod, 25)
        sim.run(90)
    assert not events(sim, "SlowFsync", "Lead")


@pytest.mark.long
def test_leadership_stays_when_every_disk_is_slow(sim):
    start(sim)
    for pod in pods(sim):
        sim.faults.slow_disk(pod, FOR_GOOD)
    sim.until(lambda: "main-0, main-1, main-2" in sim.user.condition("DiskHealthy").message)
    sim.run(40)
    assert not events(sim, "Lead")


@pytest.mark.long
def test_a_paused_cluster_keeps_its_slow_leader(sim):
    start(sim)
    sim.user.edit(paused=True)
    sim.faults.slow_disk(leader(sim).pod, FOR_GOOD)
    sim.reaches("DiskHealthy", "SlowFsync")
    sim.run(40)
    assert not events(sim, "Lead")
    sim.user.edit(paused=None)
    sim.until(lambda: events(sim, "Lead"), within=30)


@pytest.mark.long
def test_a_hibernating_cluster_has_no_slow_disk(sim):
    start(sim, replicas=1)
    sim.faults.slow_disk(leader(sim).pod, FOR_GOOD)
    sim.reaches("DiskHealthy", "SlowFsync")
    sim.user.edit(replicas=0)
    sim.reaches("DiskHealthy", "NotMeasured", within=60)
    assert metric("disk_slow", member="main-0") is None
