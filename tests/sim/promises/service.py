"""The promises about service and conduct: 3, 4, 9 and 10."""

import base64
import json
from contextlib import contextmanager

from common.etcd.members import quorum
from common.gate import DataDirMarker
from tests.sim.user import SECRETS
from tests.sim.world import operator
from tests.sim.world.kubernetes.api import is_deleting, uid_of

_REACTION = 20
"""The operator may act on what it saw this many seconds ago: its Lease and its probes allow that."""
_SWAP = 60
_STATUS_LAG = 45
_SECRET_TEXTS = [text for data in SECRETS.values() for text in data.values() if text.startswith("the-")]
_SECRET_TEXTS += [base64.b64encode(text.encode()).decode() for text in _SECRET_TEXTS]


class ServicePromises:
    def __init__(self):
        self.writes = []
        """What the operator has written to Kubernetes, other than Leases."""
        self.missing = {}
        """The members that the operator has removed and not added again, each with the time."""
        self._deleted = set()
        self._stopped = None
        """When the operator stopped a serving cluster for a restore."""
        self._mistaken_since = None
        self._world.api.listeners.append(self._on_pod_change)
        self._client.on_turn.append(self._check_restore)
        self._client.on_turn.append(self._check_ready)

    def on_request(self, method, path, body):
        if "/leases" not in path:
            self.writes.append(f"{method} {path}")
        own_lease = f"/namespaces/{operator.NAMESPACE}/leases" in path
        if f"/namespaces/{self._user.namespace}/" not in path and not own_lease:
            self.broken(10, f"the operator writes to {path}")
        if "/leases" not in path and "/secrets" not in path:
            text = json.dumps(body)
            if any(secret in text for secret in _SECRET_TEXTS):
                self.broken(10, f"a secret is written to {path}")

    def on_gate_waiting(self, pod):
        status, config = pod.gate_status, pod.gate_config
        is_current = DataDirMarker(status.lineage, status.epoch) == DataDirMarker(config.lineage, config.epoch)
        restore = self._user.status.record.restore
        is_held = config.next_epoch or status.copied_from or restore or self._user.status.record.standby
        if status.disk == "data" and is_current and not is_held:
            self.broken(4, f"the gate of {pod.name} holds the cluster's present data back")

    def on_defragment(self, server):
        self._check_disturbance(server, "defragments")

    @contextmanager
    def watching(self, server, request, process):
        """Around a call to etcd."""
        name = request.DESCRIPTOR.name
        changes_members = process and name.startswith("Member") and name != "MemberListRequest"
        if not changes_members:
            yield
            return
        before = server.state.peers
        members = list(server.leader.followers) if server.leader else []
        yield
        after = max((member.state for member in members), key=lambda state: state.index).peers
        for id in before.keys() - after.keys():
            self.missing[before[id].url.partition("://")[2].partition(".")[0]] = self._world.loop.time()
        for id in after.keys() - before.keys():
            self.missing.pop(after[id].url.partition("://")[2].partition(".")[0], None)
        voters = [id for id, peer in after.items() if not peer.learner]
        if sum(member.id in voters for member in members) < quorum(len(voters)) and self.calm_for > _REACTION:
            self.broken(3, f"the operator's {name} has cost the quorum")

    def _on_pod_change(self, type, body, actor):
        is_gone = body["kind"] == "Pod" and (type == "DELETED" or is_deleting(body))
        if not is_gone or uid_of(body) in self._deleted:
            return
        self._deleted.add(uid_of(body))
        server = next((server for server in self._world.raft.servers if server.pod.uid == uid_of(body)), None)
        if server and actor == operator.ACTOR:
            self._check_disturbance(server, "stops")

    def _check_disturbance(self, server, verb):
        if not (server.leader and server.is_voter):
            return
        voters = server.state.voters
        staying = [
            m for m in server.leader.followers if m is not server and m.is_voter and m.pod.uid not in self._deleted
        ]
        if sum(not member.is_defragmenting for member in staying) >= quorum(len(voters)):
            return
        if self._user.status.record.is_restoring:
            if self._stopped is None and self.calm_for > _REACTION / 2 and not self._world.bucket.is_down:
                self._stopped = self._world.loop.time()
        elif len(voters) >= 3 and self.calm_for > _REACTION and not server.state.alarms:
            self.broken(3, f"the operator {verb} {server.pod.name}, which the quorum needs")

    def _check_restore(self):
        """What stops a serving cluster must have found out before whether it can start it again."""
        if self._stopped is None:
            return
        down_for = self._world.loop.time() - self._stopped
        restore = self._user.status.restore
        if self.calm_for < down_for or not restore or restore.phase == "Succeeded":
            self._stopped = None
        elif restore.phase == "Failed":
            self.broken(5, f"a restore stopped the serving members, and then failed: {restore.message}")
        elif down_for > _SWAP:
            self.broken(5, f"a restore stopped the serving members, and they do not come back: {restore.message}")

    def _check_ready(self):
        now = self._world.loop.time()
        ready = self._user.condition("Ready")
        is_served = self._client.last_read == now
        if ready.status != str(not is_served) or self.calm_for <= 0 or self._user.source_name:
            self._mistaken_since = None
        elif self._mistaken_since is None:
            self._mistaken_since = now
        elif min(now - self._mistaken_since, self.calm_for) > _STATUS_LAG:
            self.broken(
                9, f"Ready is {ready.status} ({ready.reason}), and clients are {'' if is_served else 'not '}served"
            )
