"""What runs the operator's image beside the controllers: gates and Jobs.

The gate's decisions, the replay of a backup and a key restore are the real code. Only etcdutl is stood in for.
"""

import asyncio
import tempfile
from dataclasses import replace
from pathlib import Path

from agent.gate import Gate
from backup.errors import BackupRefused
from backup.restore import login, seed
from backup.restore.keys.run import JobPorts, restore_keys
from backup.restore.plan import RestorePlan, VerifyResult
from backup.restore.scratch import ScratchError
from common.errors import OperatorError, PermanentError
from common.etcd import wal
from common.gate import NO_ROOM, DataDirMarker
from tests.sim.world.etcd import files
from tests.sim.world.etcd.channels import Dialer
from tests.sim.world.etcd.state import Data, State

_NEW_LOG = 128 * 10**6
_NO_SPACE = "no space left on device"
login.COST = 4  # at etcd's cost, a hash would take longer than all else in a restore


def gate_of(pod):
    return Gate(pod.disk, pod.name, pod.uid, _Tools(pod), pod.namespace)


class _Tools:
    def __init__(self, pod):
        self._pod = pod
        self._disk = pod.disk
        self._is_busy = False

    def monotonic(self):
        return self._pod.world.loop.time()

    def in_background(self, work):
        self._is_busy = True
        (self._disk.work / "begun").mkdir(parents=True)
        self._pod.world.loop.spawn(self._pod, self._finish(work))

    async def _finish(self, work):
        await self._pod.pause(0.2, 2)
        if self._pod.gate_status:  # the work ends with its gate
            work()
            self._is_busy = False
            self._pod.touched.set()

    def is_busy(self):
        return self._is_busy

    def build(self, permit, lineage):
        source = self._source(permit)
        if source:
            _restore(self._pod, *source, permit, self._disk.work / "built")
            self._disk.stage(self._disk.work / "built", DataDirMarker(lineage, permit.epoch))

    def _source(self, permit):
        if permit.source == "empty":
            return self._with_login(State(), permit)
        if permit.source == "backup":
            plan = seed.mounted_plan(self._pod.secrets, permit.restore_id)
            if not (plan and plan.checksum and plan.checksum == permit.checksum):
                return None
            state, checksum = built(self._pod.world, plan)
            if plan.stand_in:
                self._pod.world.promises.on_built_without_job(plan, state, checksum)
            elif checksum != plan.checksum:
                raise BackupRefused("the backup has changed since the restore was verified")
            return state, checksum
        data = self._disk.held
        if data.corrupt:
            raise ScratchError("etcd does not start on this data: walpb: crc mismatch")
        if data.member_id not in data.state.voters:
            raise ScratchError("etcd does not start on this data: removed all voters")
        return self._with_login(data.state, permit)

    def _with_login(self, state, permit):
        if not permit.login:
            return state, ""
        found = login.mounted_login(self._pod.secrets, permit.login)
        if not found:
            return None
        file = self._pod.secrets / "data"
        files.write(state, file)
        locked = files.read(login.add_login(file, found, file.with_name("locked")))
        state = state.copy()
        for name in ("auth", "auth_revision", "users", "roles"):
            setattr(state, name, getattr(locked, name))
        return state, ""

    def log_position(self):
        data = self._disk.held
        return (0, 0) if data.corrupt else (data.state.term, data.state.index)

    def route_fault(self, peers):
        network = self._pod.world.network
        for url in (pair.partition("=")[2] for pair in peers.split(",")):
            if not network.reaches(self._pod, network.resolve(url.partition("://")[2])):
                return f"it cannot reach {url} (timed out)"
        return None


def built(world, plan):
    """The state that a plan gives, and its checksum."""
    with tempfile.TemporaryDirectory(dir=world.directory) as directory:
        file = Path(directory, "seed")
        checksum = seed.build(plan, file, world.stores).checksum
        return files.read(file), checksum


def _restore(pod, source, checksum, permit, directory):
    """What `etcdutl snapshot restore` makes of a state."""
    if pod.disk.free < source.in_use + _NEW_LOG:
        raise OSError(_NO_SPACE)
    members = dict(pair.split("=") for pair in permit.founders.split(","))
    state = source.founded(members, permit.epoch, 0)
    state.minor = int(permit.series.partition(".")[2])
    if permit.revision:
        state.revision = max(permit.revision, state.revision + 1)
        state.compact(state.revision)
    own = next(peer for peer in state.peers.values() if peer.url == members[pod.name])
    pod.world.promises.on_built(permit, source, state)
    pod.disk.write(directory, Data(own.id, state, checksum=checksum))


async def stage(pod, permit):
    """Builds the data ahead. Returns the exit code."""
    pod.disk.tidy(settled=False)
    await pod.pause(0.5, 3)
    pod.mount_secret("gate-seed")
    plan = seed.mounted_plan(pod.secrets, permit.restore_id)
    if not plan:
        return 1
    if pod.disk.free < 2 * plan.size + wal.FILE_SIZE:
        return NO_ROOM
    try:
        state, checksum = built(pod.world, plan)
        _restore(pod, state, checksum, permit, pod.disk.ahead(permit))
    except (OperatorError, OSError):
        return 1
    pod.disk.note_built_ahead(replace(permit, checksum=checksum))
    return 0


async def run_job(pod):
    world = pod.world
    plan = RestorePlan.mounted(pod.secrets)
    await pod.pause(0.5, 3)
    while pod.node.is_cut_off:
        await asyncio.sleep(5)
    if plan.target:
        world.promises.on_key_restore(plan)
        ports = JobPorts(world.clock, world.stores, Dialer(world, caller=pod))
        return await restore_keys(plan, pod.secrets, ports, lambda counts: None)
    try:
        result = _verify(world, plan)
    except OperatorError as error:
        result = VerifyResult(error=str(error), final=isinstance(error, PermanentError))
    return result.model_copy(update={"plan": plan.digest})


def _verify(world, plan):
    state, checksum = built(world, plan)
    source = plan.fingerprint
    skipped = source is not None and state.compacted > source.compacted
    if source and not skipped and state.hash(source.revision) != source.hash:
        raise BackupRefused(f"the restored data differs from what the source had at revision {source.revision}")
    world.promises.on_verified(plan, state, checksum)
    size = sum(len(kv.value) for kv in state.keys.values())
    keys = len(state.keys)
    return VerifyResult(revision=state.revision, checksum=checksum, size=size, keys=keys, skipped_hash=skipped)
