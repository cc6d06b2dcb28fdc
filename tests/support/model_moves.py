"""The model with members that are not ours: the source of a join, and the aenix operator's."""

from dataclasses import replace

from common.api.record import Inherited, PeerTls, Record
from common.etcd.members import MemberState, Peer, quorum
from common.etcd.versions import DEFAULT
from common.gate import GateConfig
from common.kube.quantity import parse_quantity
from controllers.cluster.plan import actions
from controllers.cluster.plan.member import HEALTHY, ExternalMember, Problem
from controllers.cluster.plan.migration.join import without_stranger
from controllers.cluster.plan.state import AenixSettings, LeftBehind
from tests.support.model import Data, Etcd, Pod, Volume, World

SOURCE = 100
"""The source's members have the ordinals from here on."""


class Inhabited(World):
    """etcd runs before the operator has an epoch for it."""

    def populate(self, urls, peer_tls):
        self.epochs[""] = Etcd(DEFAULT.minor)
        for ordinal, url in urls.items():
            self.add(ordinal, url, peer_tls)
        self.tick(0)

    def add(self, ordinal, url, peer_tls):
        self.etcd.peers[ordinal] = peer = Peer(next(self.ids), f"m-{ordinal}", peer_tls.url(url), False)
        data = Data(self.record.epoch, peer.id, marked=False)
        self.volumes[ordinal] = Volume("plain", parse_quantity("8Gi"), data)
        self.pods[ordinal] = self.foreign_pod(peer_tls)

    def foreign_pod(self, peer_tls):
        return Pod(
            "", DEFAULT, False, GateConfig(), self.now, "running", ready=True, synced=self.now, peer_tls=peer_tls
        )

    def _begin_epoch(self, record):
        if self.record.epoch:
            return super()._begin_epoch(record)
        self.epochs[record.epoch] = self.epochs.pop("")
        for volume in (volume for volume in self.volumes.values() if volume.data):
            volume.data.epoch = record.epoch
        return None

    def _act(self, action, crash):
        if isinstance(action, actions.SaveRecord) and not action.record.epoch:
            self.record = action.record
        else:
            super()._act(action, crash)


class Joined(Inhabited):
    def __init__(self, random, size=3, **desired):
        super().__init__(random, joins=True, **desired)
        self.settings = (2**31, False)
        self.empty_source = {}
        """The membership of a source that has come back empty. Nothing that `etcd` holds is on it."""
        self.populate({SOURCE + i: f"http://old-{i}:2380" for i in range(size)}, PeerTls("http", ""))

    @property
    def source(self):
        return [ordinal for ordinal in self.etcd.peers if ordinal >= SOURCE]

    def restart_source_empty(self):
        """It has its old IDs, which etcd derives from the names."""
        self.empty_source = {ordinal: self.etcd.peers[ordinal] for ordinal in self.source}
        for ordinal in self.source:
            del self.pods[ordinal], self.volumes[ordinal]

    def go_on_with_the_empty_source(self):
        self.epochs[self.record.epoch] = Etcd(DEFAULT.minor)
        for ordinal, peer in self.empty_source.items():
            self.add(ordinal, peer.url, PeerTls("http", ""))
        self.empty_source = {}

    def observe(self):
        observed = super().observe()
        if self.record.epoch and not self.record.join:
            return observed
        observed = replace(observed, unknown_members=(), external_members=tuple(map(self._external, self.source)))
        if self.empty_source:
            state = MemberState(SOURCE, 1, DEFAULT, SOURCE)
            source = (ExternalMember(peer.name, peer, state, True, ready=True) for peer in self.empty_source.values())
            observed = replace(observed, quorum=True, external_members=tuple(source))
        return without_stranger(observed)

    def _external(self, ordinal):
        peer, answers = self.etcd.peers[ordinal] if self.sees_quorum else None, self.answers(ordinal)
        state = MemberState(ordinal, 1, DEFAULT, self.leader if self.has_quorum else -1) if answers else None
        problem = HEALTHY if (healthy := answers and self.has_quorum) else Problem("NoQuorum", "it is down")
        return ExternalMember(f"old-{ordinal}", peer, state, healthy, problem, *self.settings)

    def _act(self, action, crash):
        if isinstance(action, actions.RemoveExternal | actions.MoveLeaderToExternal):
            ordinal = next(ordinal for ordinal in self.source if self.etcd.peers[ordinal].id == action.id)
        if isinstance(action, actions.RemoveExternal):
            assert self.desired.requests.get("cutover"), "a member of the source is removed unasked"
            assert ordinal != self.leader or not self.answers(ordinal), "the leader is removed"
            self.catch_up()
            del self.etcd.peers[ordinal], self.pods[ordinal], self.volumes[ordinal]
        elif isinstance(action, actions.MoveLeaderToExternal):
            self.leader = ordinal
        else:
            super()._act(action, crash)
        if isinstance(action, actions.PromoteLearner) and self.record.join and "cutover" not in self.desired.requests:
            assert len(self.source) >= quorum(len(self.etcd.voters)), "the source depends on our members"


class Aenix(Inhabited):
    def __init__(self, random, replicas=3, **desired):
        super().__init__(random, replicas=replicas, **desired)
        self.peer_tls, self.size = PeerTls("https", "SelfSigned"), replicas
        self.populate(dict(enumerate(self.desired.peer_urls[:replicas])), self.peer_tls)

    def delete_and_apply(self):
        """The StatefulSet and the Pods go with the EtcdCluster, and so does status, which had the only record."""
        self.epochs = {"": self.etcd}
        for volume in self.volumes.values():
            volume.data.epoch = ""
        self.record = self.applied = Record()
        self.pods.clear()
        self.size = 0

    def _run_stateful_set(self, ordinal):
        if self.applied.version:
            super()._run_stateful_set(ordinal)
        elif ordinal < self.size and self.pods[ordinal].terminating:
            self.pods[ordinal] = self.foreign_pod(self.peer_tls)

    def observe(self):
        observed = super().observe()
        if self.record.epoch and not self.record.unmanaged:
            return observed
        if not self.size:
            ordinals = tuple(ordinal for ordinal, volume in self.volumes.items() if volume.data)
            return replace(observed, left_behind=(LeftBehind(Inherited(claim="data"), ordinals),))
        return replace(observed, aenix=AenixSettings(Inherited(claim="data" * self.desired.persistent), "etcd"))

    def _act(self, action, crash):
        only_notes = isinstance(action, actions.SaveRecord) and action.record.unmanaged
        may_change = self.desired.requests.get("adopt") or not self.size
        assert may_change or only_notes or isinstance(action, actions.Wait), "a change unasked"
        super()._act(action, crash)
