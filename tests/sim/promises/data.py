"""The promises about data: 1, 2 and 5 to 8."""

import re
from collections import defaultdict

import zstandard

from backup.catalog.resolution import resolve
from backup.catalog.succession import Identity
from backup.errors import BackupError
from backup.restore.login import Login
from backup.restore.planning import plan_for
from common.etcd.versions import SERIES
from common.kube.pods import lacks_gate
from tests.sim.client import LEDGER
from tests.sim.world.agent import built
from tests.sim.world.kubernetes.api import PVC, is_deleting

_OPERATORS_DOING = ("operator", "StatefulSet")
_LEDGER_KEY = re.compile(re.escape(LEDGER) + rb"[0-9]+\.")


class DataPromises:
    def __init__(self):
        self._serving = None
        """The ID of the cluster that last had a quorum."""
        self._replaced = set()
        self._written_to = defaultdict(list)
        """By cluster ID, the writes that it has acknowledged."""
        self._served = defaultdict(list)
        """By revision, the keys that some cluster had then."""
        self._highest = 0
        self.on_new_data = []
        """They hear the state with which a new cluster has its first quorum."""
        self._sources = {}
        """By cluster ID, what its first data was built from."""
        self._archived = set()
        self._unread = []
        self._given_up = set()
        """Writes whose last copy a fault took, or that the user gave up."""
        self._verified = set()
        self._without_job = {}
        self._restores = set()
        self._key_restores = {}
        self._world.stores.listeners.append(self._on_stored)
        self._world.api.listeners.append(self._on_claim_change)

    def share_history_of(self, other):
        """For another site of the same folder."""
        self._served = other._served
        self._archived = other._archived
        self._unread = other._unread

    @property
    def kept_writes(self):
        """Those that are in a store or on a volume that is kept, or that were rightly given up."""
        on_kept_volumes = self._on_disks(lambda _: self._user.status.record.kept)
        return self._in_the_bucket() | on_kept_volumes | self._given_up

    def on_acknowledged(self, cluster_id, key):
        self._written_to[cluster_id].append(key)

    def on_commit(self, leader):
        state = leader.state
        served = self._served[state.revision]
        if not any(keys is state.keys for keys in served):
            served.append(state.keys)
        self._highest = max(self._highest, state.revision)

    def on_quorum(self, leader):
        state = leader.state
        if all(lacks_gate(member.pod.body["spec"]) for member in leader.followers):
            self._serving = self._serving or state.cluster_id
            return  # what someone else's members do by themselves is not the operator's doing
        if state.cluster_id in self._replaced:
            self.broken(2, "data that was replaced has a quorum again")
        written = self._written_to[state.cluster_id]
        if written and written[-1] not in state.keys and written[-1] not in self._given_up:
            self.broken(1, f"a quorum serves without the acknowledged write {written[-1]}")
        if state.cluster_id != self._serving:
            self._on_new_cluster(state)
        self.on_commit(leader)

    def _on_new_cluster(self, state):
        before, self._serving = self._serving, state.cluster_id
        self._replaced.add(before)
        for listener in self.on_new_data:
            listener(state)
        if self._sources.get(state.cluster_id, "empty") == "empty":
            self._check_empty_start()
            self._highest = 0
            return
        if state.revision <= self._highest:
            self.broken(7, f"the restored data starts at revision {state.revision}, and {self._highest} was served")
        restore = self._user.status.record.restore
        if restore and restore.undo:
            undone = self.restored(restore.undo)
            if undone and (lacking := set(self._written_to[before]) - undone.keys.keys() - self._given_up):
                self.broken(1, f"the undo {restore.undo} lacks {self._described(lacking)}")

    def _check_empty_start(self):
        spec = self._user.cluster and self._user.cluster.spec
        left = self._on_disks(lambda disk: not disk.doomed_by and disk.claim.startswith("data-main"))
        stored = (key for location in self.stores().values() for key in location.store.bucket.keys)
        has_backups = any(key.endswith(".json") and "/20" in key for key in stored)
        if spec and spec.backup and not spec.bootstrap.empty and has_backups:
            left |= self._in_the_bucket()
        if spec and (left - self._given_up):
            self.broken(2, "an empty cluster has started, although the data of the old one is still there")
        self._given_up |= self._client.acknowledged.keys()

    def on_empty_start(self, server, data):
        if lacks_gate(server.pod.body["spec"]):
            return
        if not data.state.peers[data.member_id].learner:
            self.broken(2, f"the voter {server.pod.name} starts from an empty disk")

    def on_built(self, permit, source, state):
        self._sources[state.cluster_id] = permit.source

    def on_verified(self, plan, state, checksum):
        self._verified.add(checksum)
        self._check_was_served(state, plan.backup)
        restore = self._user.status.record.restore
        asked = restore and restore.id == plan.id and re.match(r"rev:([0-9]+)", restore.point)
        if asked and int(asked[1]) != state.revision:
            self.broken(8, f"{restore.point} gave revision {state.revision}")

    def on_built_without_job(self, plan, state, checksum):
        """Only a standby may, and all of its gates must build the same, at the revision that the plan says."""
        if self._without_job.setdefault(plan.stand_in, checksum) != checksum or state.revision != plan.revision:
            self.broken(8, f"a gate builds other data from {plan.backup} than its plan says")
        if self._user.status.record.standby:
            self.on_verified(plan, state, checksum)

    def _check_was_served(self, state, what):
        is_blank = state.revision == 1 and not state.keys
        if not is_blank and state.keys not in self._served[state.revision]:
            self.broken(8, f"{what} gives a state at revision {state.revision} that was never served")

    def on_swap(self, disk):
        new = disk.data_in(disk.staged)
        if new.checksum and new.checksum not in self._verified:
            self.broken(5, "a gate swaps in a backup that no Job has verified")
        restore = self._user.status.record.restore
        if restore and restore.request:
            began = self._user.status.record.began
            ran = {id for request, id in self._restores if request == restore.request}
            if ran - {restore.id} and not (restore.automatic or restore.bootstrap or (began and began.cause)):
                self.broken(6, f"the request {restore.request} runs a second time")
            self._restores.add((restore.request, restore.id))
        if self._accepts_loss:
            self._given_up |= self._client.acknowledged.keys() - new.state.keys.keys()
        self.on_destroying(disk, "operator", staying=new.state.keys.keys())

    @property
    def _accepts_loss(self):
        record = self._user.status.record
        restore = record.restore
        if record.began and record.began.cause and record.is_restoring:  # a standby's own writes must be archived
            return False
        return record.is_restoring and (restore.skip_safety_backup or restore.member or restore.automatic)

    def on_key_restore(self, plan):
        """Its Job may run again, but always against the one undo."""
        if self._key_restores.setdefault(plan.target.request, plan.target.undo) != plan.target.undo:
            self.broken(6, f"the request {plan.target.request} runs a second time")

    def on_destroying(self, disk, by, staying=()):
        data = disk.held
        if not data or data.corrupt or data.diverged:
            return
        lost = (self._client.acknowledged.keys() & data.state.keys.keys()) - self._given_up - set(staying)
        # A fault destroys the last copy also if another is on a volume whose deletion has been asked for.
        lost -= self._on_disks(lambda other: other is not disk and (by in _OPERATORS_DOING or not other.doomed_by))
        if by not in _OPERATORS_DOING or self._accepts_loss:
            self._given_up |= lost
        elif lost and (lost := lost - self._in_the_bucket()):
            self.broken(1, f"the operator destroys, on {disk.claim}, the last copy of {self._described(lost)}")

    def _described(self, writes):
        second, revision = min(map(self._client.acknowledged.get, writes))
        return f"{len(writes)} writes, the first acknowledged at second {second:.2f} as revision {revision}"

    def restored(self, point, store=None):
        """What that point gives now, or None if it is refused. With the name of a store, only that one is read."""
        world = self._world
        location = self.union() if store is None else self.stores()[store]
        try:
            with world.stores.mended():
                found = resolve(point, location.catalog(), Identity(), world.clock.now())
                login = Login(password="any")
                return built(world, plan_for(found, location, "check", SERIES[-1], login, accepts_loss=True))[0]
        except BackupError as error:
            self._refusal = error
            return None

    def check_listed_backup(self, name):
        """Any one store is enough."""
        for store in self.stores():
            state = self.restored(name, store)
            if state:
                self._check_was_served(state, name)
            else:
                self.broken(8, f"the listed backup {name} does not restore from store {store!r}: {self._refusal}")

    def _on_disks(self, counts):
        datas = (disk.held for disk in self._world.disks.values() if counts(disk))
        sound = (data for data in datas if data and not (data.corrupt or data.diverged))
        return {key for data in sound for key in data.state.keys if key.startswith(LEDGER)}

    def _in_the_bucket(self):
        """Every write that was ever stored, since retention may rightly delete it."""
        while self._unread:
            plain = zstandard.ZstdDecompressor().stream_reader(self._unread.pop(), read_across_frames=True).read()
            self._archived.update(_LEDGER_KEY.findall(plain))
        return self._archived

    def _on_stored(self, key, data):
        if key.endswith(".zst"):
            self._unread.append(data)

    def _on_claim_change(self, _, body, actor):
        disk = body["kind"] == PVC and is_deleting(body) and self._world.disks.get(body["spec"].get("volumeName"))
        if disk:
            disk.doomed_by = disk.doomed_by or actor
