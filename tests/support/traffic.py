"""A writer and an open watch that outlast a move, and can be pointed at another address."""

import threading
from contextlib import contextmanager, suppress
from itertools import count

import grpc
from aetcd import rpc

from common.etcd.channels import sync_channel
from tests.support.node import login, wait


class Traffic:
    def __init__(self, cluster):
        self.endpoint, self.done = cluster.endpoint(), threading.Event()
        self.acknowledged, self.cluster_ids, self.watched = {}, set(), {}
        self._first, self._watch, self._numbers = cluster.put("traffic") + 1, None, count()

    def move_to(self, cluster):
        self.endpoint = cluster.endpoint()
        self._watch.cancel()
        self.flows()

    def flows(self):
        """Waits until another write has been acknowledged and watched."""
        before = len(self.acknowledged) + 1
        wait(
            lambda: (
                len(self.acknowledged) > before and max(self.watched, default=0) >= sorted(self.acknowledged)[before]
            )
        )

    def _connected(self, work):
        while not self.done.wait(0.05):
            with sync_channel(endpoint := self.endpoint) as channel, suppress(grpc.RpcError):
                work(endpoint, channel, login(channel, endpoint.access, timeout=2))

    def _write(self, endpoint, channel, metadata):
        while endpoint == self.endpoint and not self.done.wait(0.1):
            key = b"traffic/%d" % next(self._numbers)
            header = rpc.KVStub(channel).Put(rpc.PutRequest(key=key), timeout=2, metadata=metadata).header
            assert header.revision > max(self.acknowledged, default=0), "a revision went back"
            self.acknowledged[header.revision] = key
            self.cluster_ids.add(header.cluster_id)

    def _follow(self, _, channel, metadata):
        start = max(self.watched, default=self._first - 1) + 1
        request = rpc.WatchRequest(create_request={"key": b"\0", "range_end": b"\0", "start_revision": start})
        self._watch = rpc.WatchStub(channel).Watch(iter([request]), metadata=metadata)
        for reply in () if self.done.is_set() else self._watch:
            assert not reply.compact_revision, "the watch ended as compacted"
            self.watched |= {event.kv.mod_revision: event.kv.key for event in reply.events}


@contextmanager
def traffic(cluster):
    """At the end, the watch must have seen every revision, and every acknowledged write at its own."""
    client, failures = Traffic(cluster), []

    def run(work):
        try:
            client._connected(work)
        except AssertionError as error:
            failures.append(error)

    threads = [threading.Thread(target=run, args=(work,), daemon=True) for work in (client._write, client._follow)]
    for thread in threads:
        thread.start()
    try:
        client.flows()
        yield client
        client.flows()
    finally:
        client.done.set()
        client._watch and client._watch.cancel()
        for thread in threads:
            thread.join()
        assert not failures
    last = max(client.watched)
    assert sorted(client.watched) == list(range(client._first, last + 1)), "a revision was skipped"
    assert all(client.watched[revision] == key for revision, key in client.acknowledged.items() if revision <= last)
    assert len(client.cluster_ids) == 1
