"""One seed: a cluster under load, a fixed schedule of changes and faults, and the checks at the end."""

import secrets
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from pathlib import Path
from random import Random

from aetcd import rpc

from backup.format.bolt import Database, write_snapshot
from backup.restore import scratch
from backup.restore.replay import UNANSWERED_TTL
from common.etcd.channels import sync_channel
from common.etcd.endpoint import Endpoint
from common.etcd.members import quorum
from sandbox.registry import NODES
from tests.chaos import faults
from tests.chaos.changes import CHANGES, Changes
from tests.chaos.faults import Faults, NotNow
from tests.chaos.history import not_linearizable
from tests.chaos.load import Load, surviving
from tests.chaos.node_faults import NODE_FAULTS, NodeFaults, Retirement
from tests.chaos.variant import Variant
from tests.chaos.witness import Witness
from tests.support import pki
from tests.support.backups import sandbox_location
from tests.support.node import API_ERRORS, WITHOUT_TLS, EtcdCluster, kubectl, patiently, wait
from tests.support.webhook import mutating_webhook

CONVERGENCE = 900
_PATIENCE, _DESTRUCTIVE_SHARE = 120, 0.12
DESTRUCTIVE = (*faults.DESTRUCTIVE, "retire_node")
WEIGHTS = faults.WEIGHTS | dict.fromkeys(NODE_FAULTS, 0.6) | {"retire_node": 2}
_SHARED = (*faults.SHARED, *NODE_FAULTS)


@dataclass(frozen=True)
class Action:
    name: str
    pick: int = 0
    lasts: float = 0
    gap: float = 0


def schedule(seed, jobs=1):
    """The same for the same arguments, whatever happens. A fault that has no target then gives way to the next.

    Runs that share the sandbox also share out the faults that hit them all, or no cluster would ever get to heal.
    """
    random = Random(seed)
    weights = [weight / jobs if name in _SHARED else weight for name, weight in WEIGHTS.items()]
    while True:
        name = random.choice(CHANGES) if random.random() < 0.15 else random.choices(list(WEIGHTS), weights)[0]
        lasts = random.uniform(1, 8)
        if random.random() < 0.1:  # these outlast a Lease, or Kubernetes' patience with a node
            lasts += 60 if name in NODE_FAULTS else 15
        yield Action(name, random.randrange(1000), lasts, random.uniform(0.5, 3))


@dataclass
class Run:
    seed: int
    jobs: int = 1
    verbose: bool = False
    violations: list = field(default_factory=list)
    injected: Counter = field(default_factory=Counter)
    story: list = field(default_factory=list)
    changes: Changes | None = None
    _ending: bool = False

    def play(self, count, actions=None):
        """Returns the violations. `actions` replaces the seed's schedule."""
        self.cluster = EtcdCluster(f"chaos-{self.seed}-{secrets.token_hex(2)}")
        self.witness, self._started = Witness(self.cluster, self._violation), time.monotonic()
        self.variant = Variant() if actions else Variant.of(self.seed)
        self._note(str(self.variant))
        namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": self.cluster.namespace}}
        try:
            patiently(lambda: kubectl("apply", "-f-", input=namespace))
            with mutating_webhook(self.cluster.namespace, NODES) if self.variant.webhook else nullcontext():
                self._play(actions or schedule(self.seed, self.jobs), count)
        except AssertionError as error:
            self._violation(f"no convergence: {error}")
        if self.violations:
            self.story += [f"Event {reason}: {message}" for reason, message in patiently(self.cluster.events)[-60:]]
            self.story.append(self.cluster.kubectl("get", "pods,pvc,jobs", "-owide", check=False))
            self.story.append(self.cluster.kubectl("get", "etcdcluster", "-oyaml", check=False))
        patiently(lambda: kubectl("delete", "namespace", self.cluster.namespace, "--wait=false", "--ignore-not-found"))
        return self.violations

    def _play(self, actions, count):
        Retirement.consents.add(self._can_spare_node)
        try:
            self._found()
            self.load = Load(patiently(self.cluster.endpoint), self._violation)
            self.changes = Changes(self.cluster, self.variant, self.load, self.witness, self._violation)
            patiently(self.changes.key_restores.prepare)
            with self.witness.watching():
                with self.load.running():
                    wait(lambda: self.load.acknowledged)
                    self._disturb(actions, count)
                    wait(lambda: self.violations or patiently(self._converged), timeout=CONVERGENCE)
                self._ending = True
                self.violations or self._check_the_end()
        finally:
            Retirement.consents.remove(self._can_spare_node)

    def _can_spare_node(self, node):
        return bool(self.changes) and not self._ending and self.changes.can_spare_node(node)

    @property
    def destroyed(self):
        return sum(self.injected[name] for name in self._destructive)

    @property
    def _destructive(self):
        return DESTRUCTIVE if self.variant.persistent else (*DESTRUCTIVE, "delete_pod")

    def summary(self):
        restores = sum(restore["phase"] == "Succeeded" for restore in self.witness.restores.values())
        load, seconds = self.load, time.monotonic() - self._started
        return (
            f"{self.variant}; {self.injected.total()} faults, {self.destroyed} destructive, {restores} restores, "
            f"{self.changes.key_restores.checked} key restores, {self.changes.backups_restored} backups restored; "
            f"{len(load.acknowledged)} writes acknowledged, {len(load.failed)} failed, {len(load.unknown)} unknown; "
            f"{seconds:.0f} s"
        )

    def _note(self, text):
        self.story.append(f"{time.monotonic() - self._started:6.1f} {text}")
        if self.verbose:
            print(f"seed {self.seed}: {self.story[-1]}", file=sys.stderr, flush=True)

    def _violation(self, text):
        self.violations.append(text)
        self._note(f"VIOLATION: {text}")

    def _found(self):
        backup = {"s3": patiently(self.cluster.s3), "continuous": {"interval": "2s"}, "schedule": "*/2 * * * *"}
        bounded = {"metadata": {"annotations": {"sandbox.etcd.aenix.io/bounded": "true"}}}
        storage = {"size": "512Mi", "volumeClaimTemplate": bounded, "whenDeleted": "Delete"}
        spec = {"backup": backup, "defrag": {"schedule": "*/2 * * * *"}, "version": self.variant.versions[0]}
        spec["storage"] = storage if self.variant.persistent else {"persistence": False}
        security = WITHOUT_TLS if self.variant.security == "plain" else {}
        if "own" in self.variant.security:
            security = patiently(lambda: self.cluster.lock(pki.authority("chaos")))
        spec["security"] = security | {"enableAuth": "auth" in self.variant.security}
        patiently(lambda: self.cluster.apply(**spec))
        self._settle()
        # It is read once, so that the clients go on while the API server is down.
        self.cluster.access = patiently(lambda: self.cluster.access)

    def _settle(self):
        """Another run's fault may hold this up."""
        wait(lambda: patiently(self.cluster.is_settled), timeout=CONVERGENCE)
        return self.cluster

    def _disturb(self, actions, count):
        harm, threads = Faults(self.cluster, self.witness, self.changes.may_lose_data, self.variant.persistent), []
        nodes = NodeFaults(self.cluster, harm)
        for action in actions:
            if self.injected.total() >= count or self.violations:
                break
            patiently(self.changes.follow_the_runbook)
            patiently(self.changes.key_restore_has_ended)  # checked at once, before a whole restore replaces it
            if action.name in WEIGHTS:
                fault = getattr(nodes if action.name in NODE_FAULTS else harm, action.name)
                if not (thread := self._begin(fault, action)):
                    continue
                threads.append(thread)
            else:
                with suppress(NotNow):
                    self._note(patiently(lambda action=action: getattr(self.changes, action.name)(action.pick)))
            time.sleep(action.gap)
        for thread in threads:
            thread.join()
        self._note("the faults have stopped")

    def _begin(self, fault, action):
        """The thread that holds the fault. While too few have destroyed data, such a one waits for its chance."""
        behind = action.name in self._destructive and self.destroyed < _DESTRUCTIVE_SHARE * self.injected.total()
        waits = behind and patiently(self.cluster.get)["spec"]["replicas"] >= 3
        deadline, before = time.monotonic() + _PATIENCE * waits, self.injected.total()
        while True:
            thread = threading.Thread(target=self._inject, args=(fault, action, began := threading.Event()))
            thread.start()
            began.wait()
            if self.injected.total() > before or time.monotonic() > deadline:
                return thread if self.injected.total() > before else None
            time.sleep(1.5)

    def _inject(self, fault, action, began):
        try:
            with suppress(NotNow, *API_ERRORS), fault(action.pick):
                self.injected[action.name] += 1
                self._note(f"{action.name} {action.pick} for {action.lasts:.0f} s")
                began.set()
                time.sleep(action.lasts)
        finally:
            began.set()

    def _converged(self):
        self.changes.follow_the_runbook()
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
        assert all(self.load.answers[client] for client in ("write", "register", "count", "lease", "events")), (
            self.load.answers
        )
        for line in not_linearizable(self.load.history):
            self._violation(f"the history is not linearizable: {line}")

        cluster = self.cluster
        wait(lambda: not patiently(lambda: _expiring_keys(cluster, restored=bool(done))))
        # A restore that says it has succeeded counts, also if the revisions that were served do not show it.
        revision = max([self.load.revision, *(first for first, _ in done)])
        for member in patiently(self._settle().pods):
            self._compare(member, patiently(lambda member=member: cluster.keys(member)), done, revision)
        try:
            patiently(cluster.assert_members_agree)
        except AssertionError:
            self._violation("the members' hashes differ")
        self._restore_every_backup(done)
        if self.seed % 4 == 0 and self.variant.persistent and len(patiently(cluster.pods)) >= 3:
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
                if "auth" in self.variant.security:
                    data = _without_auth(snapshot)
                with scratch.scratch_etcd("3.7", data) as address, sync_channel(Endpoint(address)) as channel:
                    reply = rpc.KVStub(channel).Range(rpc.RangeRequest(key=b"w/", range_end=b"w0", keys_only=True))
            self._compare(
                f"backup {backup.name}", {kv.key.decode() for kv in reply.kvs}, restores, reply.header.revision
            )
            self.changes.backups_restored += 1

    def _lose_a_majority(self):
        """The right outcome: a diagnosis, no rollback unasked, and then every write from the survivor."""
        cluster, pods = self.cluster, patiently(self.cluster.pods)
        keys, epoch = patiently(cluster.keys), patiently(lambda: cluster.status["record"]["epoch"])
        victims = [
            self.witness.excuse(pods[name]) for name in Random(self.seed).sample(sorted(pods), quorum(len(pods)))
        ]
        self._note(f"losing {victims}")
        patiently(lambda: cluster.lose_volumes(*victims))
        patiently(lambda: cluster.wait_for("Ready", "False", "QuorumLost"))
        if patiently(lambda: cluster.status["record"]["epoch"]) != epoch:
            self._violation("the cluster was founded anew unasked")
        patiently(lambda: cluster.finished("restore", "survivor"))
        if patiently(self._settle().keys) != keys:
            self._violation("the survivor has lost writes")


def _expiring_keys(cluster, restored):
    """A restore gives an hour to a lease whose TTL no member told the change log, so its key may stay."""
    kvs = cluster.call(rpc.KVStub, "Range", rpc.RangeRequest(key=b"short/", range_end=b"short0")).kvs
    ttls = (cluster.call(rpc.LeaseStub, "LeaseTimeToLive", rpc.LeaseTimeToLiveRequest(ID=kv.lease)) for kv in kvs)
    return [reply.ID for reply in ttls if not (restored and reply.grantedTTL == UNANSWERED_TTL)]


def _without_auth(snapshot):
    """A data directory that a client without a certificate can read."""
    with snapshot.open("rb") as file:
        database = Database(file)
        buckets = {name: database.records(name) if name != b"auth" else () for name in database.buckets}
        write_snapshot(copy := snapshot.with_name("open.db"), buckets)
    scratch.restore("3.7", copy, data := snapshot.with_name("open"))
    return data
