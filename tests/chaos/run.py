"""One seed: a cluster under load, a fixed schedule of changes and faults, and the checks at the end."""

import secrets
import subprocess
import tempfile
import threading
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from random import Random

from aetcd import rpc

from backup.restore import scratch
from common.etcd.client import Endpoint
from common.etcd.members import quorum
from tests.chaos import faults
from tests.chaos.changes import CHANGES, Changes
from tests.chaos.faults import Faults, NotNow
from tests.chaos.load import Load, surviving
from tests.chaos.witness import Witness
from tests.support.backups import sandbox_location
from tests.support.node import API_ERRORS, EtcdCluster, kubectl, wait

CONVERGENCE = 900


@dataclass(frozen=True)
class Action:
    name: str
    pick: int = 0
    lasts: float = 0
    gap: float = 0


def schedule(seed):
    """The same for the same seed, whatever happens. A fault that has no target then gives way to the next."""
    random = Random(seed)
    while True:
        name = random.choice(CHANGES) if random.random() < 0.25 else random.choices(faults.NAMES, faults.WEIGHTS)[0]
        lasts = random.uniform(16, 22) if random.random() < 0.1 else random.uniform(1, 8)  # some outlast a Lease
        yield Action(name, random.randrange(1000), lasts, random.uniform(0.5, 5))


@dataclass
class Run:
    seed: int
    violations: list = field(default_factory=list)
    injected: Counter = field(default_factory=Counter)
    story: list = field(default_factory=list)

    def play(self, count, actions=None):
        """Returns the violations. `actions` replaces the seed's schedule."""
        self.cluster = EtcdCluster(f"chaos-{self.seed}-{secrets.token_hex(2)}")
        self.witness, self._started = Witness(self.cluster, self._violation), time.monotonic()
        try:
            self._found()
            self.load = Load(_patiently(self.cluster.endpoint), self._violation)
            with self.witness.watching():
                with self.load.running():
                    wait(lambda: self.load.acknowledged)
                    self._disturb(actions or schedule(self.seed), count)
                    wait(lambda: self.violations or _patiently(self._converged), timeout=CONVERGENCE)
                self.violations or self._check_the_end()
        except AssertionError as error:
            self._violation(f"no convergence: {error}")
        if self.violations:
            self.story += [f"Event {reason}: {message}" for reason, message in _patiently(self.cluster.events)[-60:]]
        _patiently(lambda: kubectl("delete", "namespace", self.cluster.namespace, "--wait=false", "--ignore-not-found"))
        return self.violations

    def summary(self):
        restores = sum(restore["phase"] == "Succeeded" for restore in self.witness.restores.values())
        load, seconds = self.load, time.monotonic() - self._started
        return (
            f"{self.injected.total()} faults, {restores} restores, {self.changes.backups_restored} backups restored; "
            f"{len(load.acknowledged)} writes acknowledged, {len(load.failed)} failed, {len(load.unknown)} unknown; "
            f"{seconds:.0f} s"
        )

    def _note(self, text):
        self.story.append(f"{time.monotonic() - self._started:6.1f} {text}")

    def _violation(self, text):
        self.violations.append(text)
        self._note(f"VIOLATION: {text}")

    def _found(self):
        namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": self.cluster.namespace}}
        _patiently(lambda: kubectl("apply", "-f-", input=namespace))
        backup = {"s3": _patiently(self.cluster.s3), "continuous": {"interval": "2s"}, "schedule": "*/2 * * * *"}
        bounded = {"metadata": {"annotations": {"sandbox.etcd.aenix.io/bounded": "true"}}}
        storage = {"size": "512Mi", "volumeClaimTemplate": bounded, "whenDeleted": "Delete"}
        _patiently(lambda: self.cluster.apply(backup=backup, storage=storage, defrag={"schedule": "*/2 * * * *"}))
        _patiently(self.cluster.settled)

    def _disturb(self, actions, count):
        self.changes = Changes(self.cluster, self.load, self.witness, self._violation)
        harm, threads = Faults(self.cluster, self.witness, self.changes.may_lose_data), []
        for action in actions:
            if self.injected.total() >= count or self.violations:
                break
            if action.name in faults.NAMES:
                began = threading.Event()
                threads.append(threading.Thread(target=self._inject, args=(harm, action, began)))
                threads[-1].start()
                began.wait()
            else:
                with suppress(NotNow):
                    self._note(_patiently(lambda action=action: getattr(self.changes, action.name)(action.pick)))
            time.sleep(action.gap)
        for thread in threads:
            thread.join()
        self._note("the faults have stopped")

    def _inject(self, harm, action, began):
        try:
            with suppress(NotNow, *API_ERRORS), getattr(harm, action.name)(action.pick):
                self.injected[action.name] += 1
                self._note(f"{action.name} {action.pick} for {action.lasts:.0f} s")
                began.set()
                time.sleep(action.lasts)
        finally:
            began.set()

    def _converged(self):
        conditions = ("Synchronized", "AllMembersReady", "BackupReady", "DefragReady", "SpaceAvailable")
        return self.changes.all_ended() and all(self.cluster.condition(c).get("status") == "True" for c in conditions)

    def _check_the_end(self):
        self._note("converged")
        restores = self.witness.restores.values()
        done = [(restore["first"], restore["revision"]) for restore in restores if restore["phase"] == "Succeeded"]
        if repeated := [value for value, n in Counter(restore["request"] for restore in restores).items() if n > 1]:
            self._violation(f"the request {repeated[0]} ran twice")
        if self.load.clusters > 1 + len(done):
            self._violation(f"{self.load.clusters} clusters have served, with {len(done)} restores")
        assert all(self.load.answers[client] for client in ("write", "read", "count", "lease", "events")), (
            self.load.answers
        )

        cluster = self.cluster
        wait(lambda: not any(key.startswith("short/") for key in _patiently(cluster.keys)))
        # A restore that says it has succeeded counts, also if the revisions that were served do not show it.
        revision = max([self.load.revision, *(first for first, _ in done)])
        for member in _patiently(lambda: cluster.settled().pods()):
            self._compare(member, _patiently(lambda member=member: cluster.keys(member)), done, revision)
        try:
            _patiently(cluster.assert_members_agree)
        except AssertionError:
            self._violation("the members' hashes differ")
        self._restore_every_backup(done)
        if self.seed % 4 == 0 and len(_patiently(cluster.pods)) >= 3:
            self._lose_a_majority()

    def _compare(self, where, keys, restores, revision):
        due = surviving(self.load.acknowledged, restores, revision)
        if lost := due - keys:
            self._violation(f"{where} lacks {len(lost)} acknowledged writes, such as {min(lost)}")
        if extra := keys & ((self.load.acknowledged.keys() - due) | self.load.failed):
            self._violation(
                f"{where} has {len(extra)} writes that failed or came after its point, such as {min(extra)}"
            )

    def _restore_every_backup(self, restores):
        """With zstd and etcdutl alone."""
        location = sandbox_location(self.cluster)
        for backup in location.catalog().backups:
            with tempfile.TemporaryDirectory() as directory:
                snapshot, data = Path(directory, "db"), Path(directory, "data")
                subprocess.run(
                    ["zstd", "-qdo", snapshot], input=location.store.get(location.key(backup), 2**30), check=True
                )
                scratch.restore("3.7", snapshot, data)
                with scratch.scratch_etcd("3.7", data) as address, Endpoint(address).sync_channel() as channel:
                    reply = rpc.KVStub(channel).Range(rpc.RangeRequest(key=b"w/", range_end=b"w0", keys_only=True))
            self._compare(
                f"backup {backup.name}", {kv.key.decode() for kv in reply.kvs}, restores, reply.header.revision
            )
            self.changes.backups_restored += 1

    def _lose_a_majority(self):
        """The right outcome: a diagnosis, no rollback unasked, and then every write from the survivor."""
        cluster, pods = self.cluster, _patiently(self.cluster.pods)
        keys, epoch = _patiently(cluster.keys), _patiently(lambda: cluster.status["record"]["epoch"])
        victims = [
            self.witness.excuse(pods[name]) for name in Random(self.seed).sample(sorted(pods), quorum(len(pods)))
        ]
        self._note(f"losing {victims}")
        _patiently(lambda: cluster.lose_volumes(*victims))
        _patiently(lambda: cluster.wait_for("Ready", "False", "QuorumLost"))
        if _patiently(lambda: cluster.status["record"]["epoch"]) != epoch:
            self._violation("the cluster was founded anew unasked")
        _patiently(lambda: cluster.finished("restore", "survivor"))
        if _patiently(lambda: cluster.settled().keys()) != keys:
            self._violation("the survivor has lost writes")


def _patiently(call):
    """The faults, of this run or another, hit the test's own calls too."""
    deadline = time.monotonic() + 180
    while True:
        try:
            return call()
        except API_ERRORS as error:
            if time.monotonic() > deadline:
                raise AssertionError(str(error)) from error
            time.sleep(1)
