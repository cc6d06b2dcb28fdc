"""Restores of chosen keys, while the cluster serves."""

import json

from aetcd import rpc

from tests.sim.stories.verbs import back_up, etcdctl, has_every_write, start
from tests.sim.user import S3


def test_exact_keys_come_back_and_their_neighbours_keep_their_writes(sim):
    def write(value, *keys):
        for key in keys:
            etcdctl(sim, rpc.PutRequest(key=key, value=value))

    start(sim, replicas=1, backup={"s3": S3})
    write(b"old", b"/settings", b"/settings2")
    back_up(sim)
    write(b"new", b"/settings", b"/settings2", b"/settings3")
    request = {"point": sim.user.status.backup.last_name, "keys": ["/settings", "/settings3"]}
    sim.user.request("restore-keys", json.dumps(request))
    sim.until(lambda: sim.user.status.restore_keys and not sim.user.status.restore_keys.is_open)
    found = sim.client.call(rpc.RangeRequest(key=b"/settings", range_end=b"/t")).kvs
    assert {kv.key: kv.value for kv in found} == {b"/settings": b"old", b"/settings2": b"new"}
    assert has_every_write(sim)
