"""Restores of chosen keys, while the cluster serves."""

import json
import random

import pytest
from aetcd import rpc

from tests.sim.stories.verbs import back_up, etcdctl, has_every_write, start
from tests.sim.user import S3


def write(sim, value, *keys):
    for key in keys:
        etcdctl(sim, rpc.PutRequest(key=key, value=value))


def restore_keys(sim, point, **choice):
    request = json.dumps({"point": point, "keys": ["/settings", "/settings3"]} | choice)
    sim.user.request("restore-keys", request)
    sim.until(lambda: (done := sim.user.status.restore_keys) and done.request == request and not done.is_open)
    return sim.user.status.restore_keys


def settings(sim):
    return {kv.key: kv.value for kv in sim.client.call(rpc.RangeRequest(key=b"/settings", range_end=b"/t")).kvs}


@pytest.mark.parametrize("log", [{}, {"continuous": {}}], ids=["safety backup", "change log"])
def test_exact_keys_come_back_and_go_again_and_their_neighbours_keep_their_writes(sim, log):
    start(sim, replicas=1, backup={"s3": S3} | log)
    write(sim, b"old", b"/settings", b"/settings2")
    write(sim, random.Random(0).randbytes(50_000), b"/more than the log")
    back_up(sim)
    sim.until(lambda: not sim.user.cluster.open_request("backup"))
    point = sim.user.status.backup.last_name
    write(sim, b"new", b"/settings", b"/settings2", b"/settings3")
    before = settings(sim)

    done = restore_keys(sim, point)
    assert settings(sim) == {b"/settings": b"old", b"/settings2": b"new"}
    assert done.undo.startswith("rev:") == bool(log)
    restore_keys(sim, done.undo)
    assert settings(sim) == before
    assert has_every_write(sim)


def test_the_log_tells_what_was_written_after_the_preview(sim):
    start(sim, replicas=1, backup={"s3": S3, "continuous": {}})
    write(sim, random.Random(0).randbytes(50_000), b"/more than the log")
    back_up(sim)
    sim.until(lambda: not sim.user.cluster.open_request("backup"))
    write(sim, b"old", b"/settings", b"/settings3")
    point = sim.client.write()
    write(sim, b"new", b"/settings")
    previewed = sim.client.write()
    etcdctl(sim, rpc.DeleteRangeRequest(key=b"/settings3"))

    done = restore_keys(sim, f"rev:{point}", unchangedSince=previewed)
    assert done.undo.startswith("rev:")
    assert (done.put, done.conflicts) == (1, 1)
    assert settings(sim) == {b"/settings": b"old"}
