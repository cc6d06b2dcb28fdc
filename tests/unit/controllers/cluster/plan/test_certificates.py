"""While a certificate is wrong, the planner takes nothing down that could not come up again."""

from dataclasses import replace
from datetime import timedelta
from random import Random

import pytest

from tests.support.model import World

FAULTS = dict.fromkeys(range(9), "spec.security.tls.peerSecret: the certificate expired")


@pytest.mark.parametrize(
    "change",
    [{"config": "new"}, {"replicas": 5}, {"requests": {"restore": "latest"}}, {"replace_after": timedelta(seconds=5)}],
)
def test_no_member_is_restarted_added_replaced_or_restored(change):
    world = World(Random(0), replicas=3)
    world.run()
    pods, peers, epoch = dict(world.pods), dict(world.etcd.peers), world.record.epoch
    world.desired = replace(world.desired, certificate_faults=FAULTS, **change)
    if "replace_after" in change:
        pods[2].cut_off, pods[2].ready = True, False
    for _ in range(100):
        world.tick(1)
        action = world.reconcile()
    assert action.reason == "BadCertificate"
    assert all(world.pods[ordinal] is pod and not pod.terminating for ordinal, pod in pods.items())
    assert (world.etcd.peers, world.record.epoch) == (peers, epoch)
