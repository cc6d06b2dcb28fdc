"""The clients, and what must hold for every answer that they get."""

import threading
import time
from collections import Counter
from contextlib import contextmanager
from itertools import count

import grpc
from aetcd import rpc

from common.etcd.channels import sync_channel
from tests.chaos.history import Operation

_TIMEOUT = 3
_NOT_APPLIED = ("too many requests", "no leader", "failed to connect", "corrupt cluster")


class Load:
    def __init__(self, endpoint, violation):
        self._endpoint, self._violation = endpoint, violation
        self._done, self._lock, self._numbers = threading.Event(), threading.Lock(), count()
        self.acknowledged, self.failed, self.unknown = {}, set(), set()
        """The keys that were written; the first with their revisions."""
        self.revision, self._clusters = 0, []
        self._counted, self._watched, self._watch = {}, 0, None
        self.answers, self.history = Counter(), []

    def running(self):
        work = (self._write, self._write, self._count, *[self._register] * 3, self._lease, self._follow)
        return in_threads(self._repeat, work, self._done, hurry=lambda: self._watch and self._watch.cancel())

    def _repeat(self, work):
        while not self._done.wait(0.2):
            try:
                with sync_channel(self._endpoint) as channel:  # a new one may lead to another member
                    for _ in range(25):
                        if self._done.wait(0.4):
                            return
                        work(channel)
                        self.answers[work.__name__.strip("_")] += 1
            except grpc.RpcError:
                continue

    def _ask(self, method, request):
        """Every answer must be at least as new as all that had arrived before the question was sent."""
        floor, known = self.revision, list(self._clusters)
        reply = method(request, timeout=_TIMEOUT)
        with self._lock:
            if reply.header.revision < floor:
                self._violation(f"a stale answer: revision {reply.header.revision} after {floor} had been served")
            if reply.header.cluster_id in known[:-1]:
                self._violation(f"cluster {reply.header.cluster_id:x} answers again after {known[-1]:x} has")
            self.revision = max(self.revision, reply.header.revision)
            if reply.header.cluster_id not in self._clusters:
                self._clusters.append(reply.header.cluster_id)
        return reply

    @property
    def clusters(self):
        return len(self._clusters)

    def _write(self, channel):
        key = f"w/{next(self._numbers):07}"
        try:
            reply = self._ask(rpc.KVStub(channel).Put, rpc.PutRequest(key=key.encode(), value=key.encode() * 50))
        except grpc.RpcError as error:
            (self.failed if any(words in error.details() for words in _NOT_APPLIED) else self.unknown).add(key)
            raise
        self.acknowledged[key] = reply.header.revision

    def _register(self, channel):
        """Several threads read and write the same two keys, and keep a history for the linearizability check."""
        kv, number, call = rpc.KVStub(channel), next(self._numbers), time.monotonic_ns()
        key, writes, value = f"register/{number % 2}", number % 3 == 0, str(number)
        try:
            if writes:
                reply = self._ask(kv.Put, rpc.PutRequest(key=key.encode(), value=value.encode()))
            else:
                reply = self._ask(kv.Range, rpc.RangeRequest(key=key.encode()))
                value = reply.kvs[0].value.decode() if reply.kvs else ""
        except grpc.RpcError:
            self.history += [Operation(key, writes, value, call)] * writes
            raise
        self.history.append(Operation(key, writes, value, call, time.monotonic_ns(), reply.header.cluster_id))

    def _count(self, channel):
        """Compare and swap. Only this thread counts, so within one cluster the counter never falls."""
        kv = rpc.KVStub(channel)
        reply = self._ask(kv.Range, rpc.RangeRequest(key=b"counter"))
        value, version = (int(reply.kvs[0].value), reply.kvs[0].mod_revision) if reply.kvs else (0, 0)
        if value < self._counted.get(reply.header.cluster_id, 0):
            self._violation(f"the counter fell from {self._counted[reply.header.cluster_id]} to {value}")
        if reply.kvs and reply.kvs[0].version != value:
            self._violation(f"the counter is at {value} after {reply.kvs[0].version} swaps")
        unchanged = rpc.Compare(key=b"counter", target="MOD", mod_revision=version)
        put = rpc.RequestOp(request_put=rpc.PutRequest(key=b"counter", value=b"%d" % (value + 1)))
        swapped = self._ask(kv.Txn, rpc.TxnRequest(compare=[unchanged], success=[put]))
        if swapped.succeeded:
            self._counted[swapped.header.cluster_id] = value + 1

    def _lease(self, channel):
        """Short leases, whose keys must all be gone in the end."""
        lease = rpc.LeaseStub(channel).LeaseGrant(rpc.LeaseGrantRequest(TTL=3), timeout=_TIMEOUT).ID
        self._ask(rpc.KVStub(channel).Put, rpc.PutRequest(key=b"short/%d" % lease, lease=lease))
        self._done.wait(1)

    def _follow(self, channel):
        """A watcher that resumes where it was. It must see every revision once, or be told that it cannot."""
        start = self._watched + 1 if self._watched else 0
        create = rpc.WatchCreateRequest(key=b"\0", range_end=b"\0", start_revision=start)
        self._watch = rpc.WatchStub(channel).Watch(iter([rpc.WatchRequest(create_request=create)]), timeout=10)
        for reply in self._watch:
            if reply.compact_revision:
                self._watched = 0
                return
            for revision in dict.fromkeys(event.kv.mod_revision for event in reply.events):
                if self._watched and revision != self._watched + 1:
                    self._violation(f"a watch went from revision {self._watched} to {revision}")
                self._watched = revision
                self.answers["events"] += 1


def surviving(acknowledged, restores, revision):
    """The keys that the state at `revision` must have. `restores` has (first new revision, restored revision) pairs."""
    start, restored = max((pair for pair in restores if pair[0] <= revision), default=(0, None))
    own = {key for key, written in acknowledged.items() if start <= written <= revision}
    return own | surviving(acknowledged, restores, restored) if restored else own


@contextmanager
def in_threads(repeat, jobs, done, hurry=lambda: None):
    """Runs `repeat(job)` for each job during the block. Then it sets `done`, and calls `hurry` until all have ended."""
    threads = [threading.Thread(target=repeat, args=(job,), daemon=True) for job in jobs]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        done.set()
        for thread in threads:
            while thread.is_alive():
                hurry()
                thread.join(1)
