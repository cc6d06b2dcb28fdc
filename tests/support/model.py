"""A small model of etcd, the StatefulSet and the gates, for the planner to run against.

It refuses what etcd refuses, and asserts the promises where an action would break them. It also has what other people's
clusters have: Pods that are mutated, calls that are refused, gates that crash, and Pods that stay Terminating.
"""

import math
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from itertools import count

from common.api.record import MemberIdentity, PeerTls, Record
from common.api.spec import Tls
from common.api.status import Prepared, Sealed
from common.etcd.members import FENCE, MemberState, Peer, quorum
from common.etcd.versions import Version
from common.gate import GateConfig, GateStatus, Permit
from common.kube.quantity import parse_quantity
from controllers.cluster.plan import actions, deletions, plan
from controllers.cluster.plan.desired import DesiredState
from controllers.cluster.plan.member import PVC, Exit, Member, Node, match_peers
from controllers.cluster.plan.member import Pod as ObservedPod
from controllers.cluster.plan.rollout.volumes import expanding
from controllers.cluster.plan.state import ObservedState
from controllers.cluster.resources.config_map import gate_config

CLASSES = {"plain": False, "growing": True}
BROKEN, UNREADY, FLAPPING, MUTE = "broken", "unready", "flapping", "mute"
"""Configs under which etcd crashes, its Pod is never ready, is so for a moment only, or its client port stays shut."""
URLS = tuple(f"http://m-{ordinal}.headless:2380" for ordinal in range(9))
PEER_TLS = {"peer_urls": tuple(url.replace("http", "https") for url in URLS), "tls": Tls(peer_secret="peer")}
DESIRED = DesiredState(repository="etcd", peer_urls=URLS, storage_class="plain", backs_up=True)


@dataclass
class Data:
    epoch: str
    id: int
    writes: int = 0
    corrupt: bool = False
    marked: bool = True
    """False for data that the aenix operator made."""
    expelled: bool = False
    """Its peers have told it that it was removed."""


@dataclass
class Volume:
    storage_class: str
    size: int
    data: Data | None = None
    staged: Data | None = None
    deleting: bool = False
    is_new: bool = False
    """No gate has run on it yet."""
    node: Node | None = None
    """The node that a local volume is on, once something is wrong with that node."""


@dataclass
class Pod:
    template: str
    version: Version
    broken: bool
    gate_config: GateConfig
    created: datetime
    stage: str = "pending"
    permit: Permit | None = None
    terminating: bool = False
    cut_off: bool = False
    ready: bool = False
    was_ready: bool = False
    config: str = ""
    gate_image: str = ""
    synced: datetime | None = None
    gate_crashed: datetime | None = None
    stuck: datetime | None = None
    """Since when its node has been dead. It then neither answers nor ends."""
    hidden: bool = False
    """Only the operator cannot reach it."""
    peer_tls: PeerTls | None = None
    peers: str = ""
    staging: tuple[str, datetime] | None = None
    """The epoch that it builds ahead, and when that ends."""


@dataclass
class Etcd:
    minor: int
    peers: dict[int, Peer] = field(default_factory=dict)
    acknowledged: int = 0
    downgrading: bool = False
    fenced: bool = False
    archived: int = 0
    """How many of its writes the bucket has."""
    rescued: float = math.inf
    """How many of its writes a survivor took into the next epoch."""

    @property
    def voters(self):
        return [ordinal for ordinal, peer in self.peers.items() if not peer.learner]


class World:
    def __init__(self, random, **desired):
        self.random, self.desired = random, replace(DESIRED, **desired)
        self.now, self.ids = datetime(2030, 1, 1, tzinfo=UTC), count(1)
        self.record = self.applied = Record()
        self.applied_config = ""
        self.pods, self.volumes, self.epochs, self.unhealthy_since = {}, {}, {}, {}
        self.leader, self.prepared, self.backup_taken_for, self.story = None, None, "", []
        self.refused, self.crashing, self.cordoned = set(), set(), set()
        """The kinds of action that the API server refuses, and the ordinals whose gates crash or that no node takes."""
        self.unattachable, self.unknown_members = set(), []
        self.never_seen, self.mutates = set(), False
        """Members that the operator cannot know of, and whether a webhook changes even our annotations."""
        self.safety_backups, self.watched_since = True, self.now
        self.sealed, self.seals, self.empty_folder = None, True, ""
        self.lost_lineage = ""
        self.lost_images = set()

    # etcd

    @property
    def etcd(self):
        return self.epochs.get(self.record.epoch)

    def data(self, ordinal):
        return self.volumes[ordinal].data if ordinal in self.volumes else None

    def intact(self, ordinal):
        data, peer = self.data(ordinal), self.etcd.peers.get(ordinal)
        return bool(data and peer and (data.epoch, data.id, data.corrupt) == (self.record.epoch, peer.id, False))

    def up(self, ordinal):
        pod = self.pods.get(ordinal)
        return bool(pod and pod.stage == "running" and not pod.cut_off and not pod.terminating and self.intact(ordinal))

    @property
    def has_quorum(self):
        return bool(self.etcd) and sum(map(self.up, self.etcd.voters)) >= quorum(len(self.etcd.voters))

    def write(self):
        """Reaches a bare quorum, and not every member."""
        if self.has_quorum and not self.etcd.fenced:
            up = list(filter(self.up, self.etcd.voters))
            assert max(self.data(ordinal).writes for ordinal in up) == self.etcd.acknowledged, "a write is lost"
            self.etcd.acknowledged += 1
            for ordinal in self.random.sample(up, quorum(len(self.etcd.voters))):
                self.data(ordinal).writes = self.etcd.acknowledged

    def catch_up(self):
        for ordinal in filter(self.up, self.etcd.peers):
            self.data(ordinal).writes = self.etcd.acknowledged

    # Kubernetes and the gates

    def tick(self, chance):
        self.now += timedelta(seconds=2)
        for ordinal in range(9):
            if self.random.random() < chance:
                pod = self.pods.get(ordinal)  # a new one is pending for a tick
                self._run_stateful_set(ordinal)
                if pod and not pod.terminating and not pod.stuck:
                    self._run_pod(ordinal, pod)
        running = [self.data(ordinal) for ordinal, pod in self.pods.items() if pod.stage == "running"]
        assert all(data.epoch == self.record.epoch for data in running if data), "replaced data serves"
        for member in expanding(self.observe()) if self.record.expansion else ():
            self.volumes[member.ordinal].size = parse_quantity(self.record.volume_size)
        self._check_routes()
        self.write()
        if self.has_quorum:
            self._run_leader()
        if self.random.random() < chance:
            self.backup_taken_for, restore = self.record.backup_for, self.record.restore
            answered = restore and self.prepared and self._asked == (restore.id, self.record.epoch)
            if not (answered and (self.prepared.safety_backup or restore.bootstrap)):
                self.prepared = restore and self._prepare(restore)
            self._seal()

    def _check_routes(self):
        pods = {o: self.pods[o] for o in (self.etcd.voters if self.etcd else ()) if self.up(o)}
        for ordinal, called in pods.items():
            scheme, certificate = called.peer_tls
            urls = self.etcd.peers[ordinal].urls
            assert any(url.startswith(f"{scheme}:") or "elsewhere" in url for url in urls), "no URL leads to a voter"
            trusted = all(caller.peer_tls.certificate == certificate for caller in pods.values())
            assert scheme == "http" or trusted, "two voters do not trust each other"

    @property
    def _asked(self):
        return self.prepared.id, self.prepared.epoch

    def _prepare(self, restore):
        answer = Prepared(id=restore.id, epoch=self.record.epoch, backup="b", revision=1, checksum="c")
        states = [self.data(ordinal).writes for ordinal in range(9) if self.etcd and self.answers(ordinal)]
        if not (self.safety_backups and states and restore.phase == "Preparing"):
            return answer
        self.etcd.archived = max(self.etcd.archived, *states)
        return answer | Prepared(safety_backup="s", safety_revision=max(states))

    @property
    def _answer_to_seal(self):
        return self.sealed if self.sealed and self.record.seal and self.sealed.id == self.record.seal.id else None

    def _seal(self):
        if self.seals and self.record.seal and self.sees_quorum and not self._answer_to_seal:
            self.etcd.fenced, self.etcd.archived = True, self.etcd.acknowledged
            self.sealed = Sealed(id=self.record.seal.id, point="s+log")

    def _run_leader(self):
        etcd = self.etcd
        if self.leader not in etcd.voters or not self.up(self.leader):
            self.leader = self.random.choice(list(filter(self.up, etcd.voters)))
        for ordinal in filter(self.up, etcd.peers):
            etcd.peers[ordinal] = replace(etcd.peers[ordinal], name=f"m-{ordinal}")
        if all(map(self.up, etcd.peers)):
            minors = {self.pods[ordinal].version.minor for ordinal in etcd.peers}
            etcd.downgrading &= minors != {etcd.minor}
            etcd.minor = etcd.minor if etcd.downgrading else min(minors)

    def _run_stateful_set(self, ordinal):
        pod, volume, applied = self.pods.get(ordinal), self.volumes.get(ordinal), self.applied
        wanted = ordinal < applied.size and not applied.asleep and applied.version
        if pod and pod.stuck:
            pod.cut_off, pod.ready = True, pod.ready and self.now < pod.stuck + timedelta(seconds=40)
        elif pod and pod.terminating:
            del self.pods[ordinal]
            if not self.desired.persistent:
                del self.volumes[ordinal]
        elif pod:
            pod.terminating = not wanted
        elif volume and volume.deleting:
            del self.volumes[ordinal]
        elif wanted:
            size = parse_quantity(applied.volume_size)
            self.volumes.setdefault(ordinal, Volume(applied.storage_class, size, is_new=True))
            version = Version.parse(applied.version)
            pod = Pod(applied.template, version, self.applied_config == BROKEN, gate_config(self.record), self.now)
            pod.config, pod.gate_image, pod.synced = self.applied_config, applied.gate_image, self.now
            pod.peer_tls = applied.peer_tls
            pod.gate_image += "@mutated" * self.mutates
            self.pods[ordinal] = replace(pod, stage="unscheduled") if self._has_no_node(ordinal) else pod

    def _has_no_node(self, ordinal):
        return ordinal in self.cordoned or self.volumes[ordinal].node

    def _run_pod(self, ordinal, pod):
        data = self.data(ordinal)
        building = pod.permit and pod.permit.epoch == pod.gate_config.next_epoch
        if pod.stage == "unscheduled" or self.now > pod.synced + timedelta(seconds=90):  # the kubelet's own round
            pod.gate_config, pod.synced = gate_config(self.record), self.now
        if pod.stage == "unscheduled":
            pod.stage = "unscheduled" if self._has_no_node(ordinal) else "pending"
        elif pod.stage == "pending" and (ordinal in self.unattachable or pod.gate_image in self.lost_images):
            pass
        elif pod.stage == "pending" and pod.gate_crashed and self.now < pod.gate_crashed + timedelta(minutes=5):
            pass  # the kubelet's longest backoff
        elif pod.stage in ("pending", "gate") and building and ordinal in self.crashing:
            pod.stage, pod.gate_crashed = "pending", self.now
        elif pod.stage in ("pending", "gate"):
            pod.stage = "down" if self._gate_passes(ordinal, pod, self.volumes[ordinal]) else "gate"
        elif pod.stage == "down" and data and not data.corrupt and not pod.broken and pod.version.patch != 99:
            pod.stage = "running" if self._loads(pod, data) and self._knows_its_peers(ordinal, pod) else "down"
        pod.ready = pod.stage == "running" and self.up(ordinal) and self.has_quorum and ordinal in self.etcd.voters
        pod.ready &= pod.config != UNREADY and (
            pod.config != FLAPPING or self.now < pod.created + timedelta(seconds=14)
        )
        pod.was_ready |= pod.ready

    def _knows_its_peers(self, ordinal, pod):
        """etcd refuses to join with an --initial-cluster that is not the membership."""
        own = self.etcd.peers.get(ordinal)
        told = {pair.partition("=")[2] for pair in pod.peers.split(",")[1:]}
        return (
            not (own and told)
            or own.name
            or told == {url for p in self.etcd.peers.values() if p != own for url in p.urls}
        )

    def _loads(self, pod, data):
        return not data or 0 <= pod.version.minor - self.epochs[data.epoch].minor <= 1

    def _gate_passes(self, ordinal, pod, volume):
        seen, permit, volume.is_new = pod.gate_config, pod.permit, False
        if volume.data and not volume.data.marked:
            if not seen.epoch:
                return False
            assert f"m-{ordinal}" in seen.adopting.split(","), "a gate takes a member's data for foreign"
            volume.data.marked = True
        if volume.staged and volume.staged.epoch == seen.epoch:
            volume.data, volume.staged = volume.staged, None
        if seen.next_epoch or seen.copied:
            if (
                permit
                and permit.epoch == seen.next_epoch
                and not (volume.staged and volume.staged.epoch == permit.epoch)
            ):
                writes = volume.data.writes if permit.source == "survivor" else 0
                volume.staged = Data(permit.epoch, next(self.ids), writes)
            return False
        if not volume.data and permit and (permit.source, permit.epoch) == ("join", seen.epoch):
            peer = self.etcd.peers.get(ordinal)
            assert not peer or peer.id != permit.member_id or peer.learner, "a voter starts from an empty disk"
            assert ("started", permit.member_id) not in self.story, "an ID starts from an empty disk twice"
            self.story.append(("started", permit.member_id))
            volume.data = Data(seen.epoch, permit.member_id)
        return bool(volume.data) and volume.data.epoch == seen.epoch

    # The controller

    def lose_record(self):
        """The EtcdCluster is made again over its volumes, and they have no copy."""
        self.lost_lineage = self.record.lineage
        self.record = self.applied = Record()
        self.pods.clear()

    def observe(self):
        peers = self.etcd.peers.values() if self.sees_quorum else ()
        members, unknown = match_peers(list(map(self._member, range(9))), self.desired.peer_urls, peers)
        return ObservedState(
            now=self.now,
            token=f"t{next(self.ids)}",
            record=self.record,
            members=tuple(members),
            unknown_members=(*unknown, *self.unknown_members) if self.sees_quorum else (),
            quorum=self.sees_quorum,
            watched_since=self.watched_since,
            quorum_since=datetime.min.replace(tzinfo=UTC),
            classes=CLASSES,
            drift=(self.applied, self.applied_config) != (self.record, self.desired.config),
            prepared=self.prepared,
            is_verifying=self.record.has_open_restore
            and not (self.prepared and self.prepared.id == self.record.restore.id),
            backup_taken_for=self.backup_taken_for,
            sealed=self._answer_to_seal,
            empty_folder=self.empty_folder,
        )

    def answers(self, ordinal):
        return self.up(ordinal) and self.pods[ordinal].config != MUTE and not self.pods[ordinal].hidden

    @property
    def sees_quorum(self):
        return self.has_quorum and any(map(self.answers, self.etcd.voters))

    def _member(self, ordinal):
        pod, volume, data = self.pods.get(ordinal), self.volumes.get(ordinal), self.data(ordinal)
        peer = self.etcd.peers.get(ordinal) if self.sees_quorum else None
        healthy = bool(peer) and not peer.learner and self.answers(ordinal)
        self.unhealthy_since[ordinal] = None if healthy else self.unhealthy_since.get(ordinal) or self.now
        seen = {"healthy": healthy, "unhealthy_since": self.unhealthy_since[ordinal]}
        if volume and self.desired.persistent:
            seen["pvc"] = PVC(
                volume.storage_class, volume.size, volume.size, True, volume.deleting, not volume.is_new, True
            )
        if pod:
            down = pod.stuck and self.now >= pod.stuck + timedelta(seconds=40)
            seen["node"] = None if pod.stage == "unscheduled" else Node(f"node-{ordinal}", ready=not down)
            seen["volume_node"] = volume.node
            state = {name: getattr(pod, name) for name in ("terminating", "ready", "was_ready", "permit")}
            state["reason"] = "Crashing" * (pod.stage == "down" and (pod.broken or not self._loads(pod, data)))
            state |= self._more_of(ordinal, pod)
            seen["pod"] = ObservedPod(pod.stage, pod.template, pod.created, started=pod.stage == "running", **state)
        if pod and pod.stage == "gate" and not pod.terminating and not pod.cut_off:
            found = (
                {"disk": "data", "lineage": self.lost_lineage or self.record.lineage, "epoch": data.epoch}
                if data
                else {}
            )
            found |= {"log_index": data.writes, "damaged": data.corrupt} if data else {}
            if data and not data.marked:
                found = {"disk": "foreign", "adoptable": True, "series": f"3.{self.epochs[data.epoch].minor}"}
            staged = volume.staged.epoch if volume.staged else ""
            seen["gate"] = GateStatus("", pod.gate_config.epoch, pod.gate_config.next_epoch, staged=staged, **found)
        if pod and pod.stage == "down" and not pod.broken and (data is None or data.corrupt):
            seen["damage"] = "its data is corrupt" if data or not pod.permit else ""
        if pod and data and pod.stage in ("down", "running"):
            seen["expelled"] = data.expelled
        if self.etcd and self.answers(ordinal):
            extra = {"storage_series": f"3.{self.etcd.minor}", "downgrading": self.etcd.downgrading}
            extra |= {"raft_index": data.writes, "revision": data.writes, "fenced": self.etcd.fenced}
            seen["state"] = MemberState(ordinal, 1, pod.version, self.leader if self.has_quorum else -1, **extra)
        declared = MemberIdentity(
            name=f"m-{ordinal}", peer_url=self.desired.peer_urls[ordinal], pvc=f"data-m-{ordinal}"
        )
        return Member(ordinal, self.record.identity(declared), listens="state" in seen, **seen)

    def _more_of(self, ordinal, pod):
        sidecar = pod.config in (UNREADY, FLAPPING) and self.up(ordinal) and self.has_quorum
        return {
            "gate_image": pod.gate_image,
            **({"reason": "ImagePullFailed"} if pod.stage == "pending" and pod.gate_image in self.lost_images else {}),
            "peer_tls": pod.peer_tls,
            "peers": pod.peers,
            "staging": {pod.staging[0]: "running" if self.now < pod.staging[1] else "terminated"}
            if pod.staging
            else {},
            "serves_v2": pod.config == "enable-v2",
            "has_gate": bool(pod.template),
            "gate_exit": Exit(pod.gate_crashed, "OOMKilled")
            if pod.gate_crashed and pod.stage in ("pending", "gate")
            else None,
            "stuck_terminating": bool(pod.stuck and pod.terminating and self.now > pod.stuck + timedelta(seconds=34)),
            "unready_cause": "not ready" * bool(not pod.ready and (sidecar or (pod.stuck and pod.stage == "running"))),
            "sidecars_stable": pod.config != FLAPPING,
        }

    def reconcile(self, crash=False):
        """One pass. With `crash`, an action of several calls gets no further than the first."""
        config = self.desired.config + self.desired.tls.peer_secret  # the real hash covers the Secrets too
        action = plan(replace(self.desired, config=config), self.observe())
        self.story.append(action)
        voters = len(self.etcd.voters) if self.has_quorum else 0
        if type(action) not in self.refused:
            self._act(action, crash)
        if voters >= 3 and not (self.record.holds_gates or self.record.asleep):
            assert self.has_quorum, "the operator cost the quorum"
        return action

    def _act(self, action, crash):
        etcd = self.etcd
        match action:
            case actions.SaveRecord():
                if action.record.epoch not in (*self.epochs, ""):
                    self._begin_epoch(action.record)
                assert action.record.epoch or not etcd or not etcd.acknowledged, (
                    "a cluster with writes is bootstrapped again"
                )
                self.record = action.record.model_copy(update={"serial": self.record.serial + 1})
            case actions.StageData():
                self.record = action.record.model_copy(update={"serial": self.record.serial + 1})
                for ordinal in action.ordinals[: 1 if crash else None]:
                    self.pods[ordinal].staging = (action.permit.epoch, self.now + timedelta(seconds=10))
            case actions.SyncResources():
                self.applied, self.applied_config = self.record, self.desired.config
            case actions.SetPermits():
                for ordinal, permit in list(action.permits.items())[: 1 if crash else None]:
                    self.pods[ordinal].permit, self.pods[ordinal].gate_config = permit, gate_config(self.record)
            case actions.RestartPods():
                for ordinal in action.ordinals[: 1 if crash else None]:
                    assert self.desired.persistent or self.record.swap or not (etcd and self.intact(ordinal))
                    self.pods[ordinal].terminating = True
            case actions.Downgrade():
                if all(map(self.up, etcd.peers)):
                    etcd.minor, etcd.downgrading = etcd.minor + (-1 if action.series else 1), bool(action.series)
            case actions.DisarmAlarm() if FENCE in action.alarms:
                etcd.fenced = False
            case actions.MemberAction():
                self._act_on_member(action, action.ordinal, crash)

    def _act_on_member(self, action, ordinal, crash):
        etcd, pod = self.etcd, self.pods.get(ordinal)
        match action:
            case actions.AddLearner():
                assert not any(peer.learner for peer in etcd.peers.values()), "two learners at a time"
                etcd.peers[ordinal] = Peer(next(self.ids), "", action.peer_url, learner=True)
                if not crash and (noting := deletions.before_permit(self.record, ordinal)):
                    self._act(noting, crash)
                pod.permit = None if crash else Permit(self.record.epoch, "join", etcd.peers[ordinal].id)
                pod.peers = action.peers
            case actions.SetPeerURLs():
                assert not any(peer.learner for peer in etcd.peers.values()), "a learner was told of other URLs"
                etcd.peers[ordinal] = replace(etcd.peers[ordinal], url=action.urls[0], more_urls=action.urls[1:])
            case actions.PromoteLearner() if self.up(ordinal):
                self.catch_up()
                etcd.peers[ordinal] = replace(etcd.peers[ordinal], learner=False)
            case actions.RemoveMember():
                self.catch_up()  # the change follows every write in the log
                id = self.observe().member(ordinal).peer.id
                etcd.peers = {other: peer for other, peer in etcd.peers.items() if peer.id != id}
            case actions.MoveLeader():
                self.leader = ordinal
            case actions.DeletePVC():
                assert not (etcd and ordinal in etcd.peers), "a member's volume is deleted"
                assert not self._has_lost_writes(ordinal), "the only copy of a write is deleted"
                pvc = self.desired.persistent and not self.volumes[ordinal].deleting
                self.volumes[ordinal].deleting = self.desired.persistent
                if pod and not (crash and pvc):
                    pod.stuck = None if self._member(ordinal).is_stranded else pod.stuck  # the force delete
                    pod.terminating = True

    def _has_lost_writes(self, ordinal):
        data, volume = self.data(ordinal), self.volumes[ordinal]
        beyond = data and not data.corrupt and data.writes > self.epochs[data.epoch].rescued
        return beyond and not volume.deleting

    def _destroyed(self, record):
        """The last write on the volumes that this new epoch overwrites, if the operator knew of it."""
        known = (o for o in self.etcd.voters if self.intact(o) and o not in (*record.kept, *self.never_seen))
        return max((self.data(ordinal).writes for ordinal in known if self.record.settled), default=0)

    def _begin_epoch(self, record):
        swap, initial = self.record.swap, {ordinal: self.volumes[ordinal].staged for ordinal in record.voters}
        assert not any(pod.stage in ("down", "running") for pod in self.pods.values()), "old members still run"
        assert swap.source == "survivor" or len(initial) >= quorum(self.desired.replicas), "a minority founds it"
        assert swap.source != "empty" or not any(etcd.acknowledged for etcd in self.epochs.values()), "a second cluster"
        if swap.source == "backup" and self.etcd and not self.record.restore.skip_safety_backup:
            assert self.record.restore.from_survivor or self._destroyed(record) <= self.etcd.archived, "no undo"
        writes = max(data.writes for data in initial.values())
        if swap.source == "survivor":
            self.etcd.rescued = writes
            known = [self.data(o).writes for o in self.etcd.peers if self.intact(o) and o not in self.never_seen]
            assert record.restore.member or writes == max(known), "not the most advanced"
        urls = list(map(record.peer_tls.url, self.desired.peer_urls))
        peers = {ordinal: Peer(data.id, f"m-{ordinal}", urls[ordinal], False) for ordinal, data in initial.items()}
        self.epochs[record.epoch] = Etcd(Version.parse(record.version).minor, peers, writes)

    def run(self, until=lambda action: action is None, passes=1500):
        for _ in range(passes):
            self.tick(1)
            if until(action := self.reconcile()):
                return action
        raise AssertionError(f"no convergence: {self.story[-6:]}")
