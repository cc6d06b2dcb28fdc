"""The backup controller's passes on real members and a real bucket. Only Kubernetes is a stand-in."""

import asyncio
from contextlib import nullcontext
from dataclasses import replace
from unittest.mock import AsyncMock, Mock
from uuid import uuid4

from backup.restore.login import login_for
from backup.restore.planning import plan_for
from common.api.cluster import Cluster
from common.api.requests import PointOptions
from common.api.status import BackupStatus
from common.backoff import Backoff
from common.etcd.channels import GRPC
from common.etcd.client import Clients
from common.etcd.endpoint import Access
from common.etcd.target import Target, TargetMember
from common.system import CLOCK
from controllers.backup_schedule import changelog
from controllers.backup_schedule.jobs.restore import resolving
from controllers.backup_schedule.sealing import act as sealing
from controllers.backup_schedule.snapshots import observe
from controllers.backup_schedule.snapshots import reconcile as backups
from controllers.backup_schedule.snapshots.status import OWNER
from controllers.runtime.context import Context
from controllers.runtime.settings import Settings
from tests.support.backups import EPOCH, LINEAGE
from tests.support.ports import ports


class BackupLoop:
    def __init__(self, monkeypatch, members, location, continuous, access=None):
        self.members, self.location, self.access = members, location, access or Access()
        self.events, self.condition, self._requests = [], None, 0
        spec = {"s3": {"bucket": "b"}, "retention": {"keepLast": 9}}
        self.raw = {
            "metadata": {"name": "main", "namespace": "team", "uid": "1", "generation": 1, "annotations": {}},
            "spec": {"backup": spec | ({"continuous": {"interval": "1s"}} if continuous else {})},
            "status": {"ready": True, "record": {"serial": 1, "epoch": EPOCH, "lineage": LINEAGE, "settled": True}},
        }
        monkeypatch.setattr(observe, "locator", lambda ctx: Mock(own=AsyncMock(return_value=ctx.loop.location)))
        self._start()

    @property
    def status(self):
        return Cluster(self.raw).status.backup

    @property
    def backups(self):
        return self.location.catalog().backups

    @property
    def is_archiving(self):
        archiver = changelog.current(self.ctx)
        is_current = archiver and archiver.timeline.id == self.status.timeline
        return bool(is_current and archiver.following and not archiver.broken)

    async def run(self):
        """One pass."""
        self.ctx.cluster, self.ctx.reads = Cluster(self.raw), {}
        await backups.reconcile(self.ctx)

    async def relist(self):
        """A pass that lists the bucket, as one does every few minutes."""
        if notes := self.ctx.state(observe.Memory).notes:
            notes.listed = None
        await self.run()

    async def seal(self, cause):
        """As the cluster controller asks for it before a restore or a hibernation. The writes stay fenced."""
        record = self.raw["status"]["record"]
        swap = {"epoch": "99-next", "source": "backup", "since": CLOCK.now()} if cause == "restore" else None
        self.raw["status"]["record"] = record | {"seal": {"id": uuid4().hex, "since": CLOCK.now()}, "swap": swap}
        try:
            ctx = self.context()
            return await sealing.attempt(ctx, self.location, ctx.cluster.status.record.seal.id)
        finally:
            self.raw["status"]["record"] = record

    async def until(self, condition, patience=60):
        async with asyncio.timeout(patience):
            await self.run()
            while not condition():
                await asyncio.sleep(0.05)
                await self.run()

    async def back_up(self):
        self._requests += 1
        self.raw["metadata"]["annotations"]["etcd.aenix.io/backup"] = request = str(self._requests)
        await self.until(lambda: self.status.request == request)
        return self.backups[-1]

    async def archive(self):
        """Waits until the change log, if there is one, has every write."""
        async with asyncio.timeout(60):
            while changelog.current(self.ctx) and not await changelog.catch_up(self.ctx):
                await self.run()

    async def stop(self):
        """The controller's process ends, and the next pass is another's."""
        await changelog.stop(self.ctx)
        self._start()

    async def plan(self, point):
        """As the loop that prepares a restore makes it."""
        accepts_loss = PointOptions.parse(point).accepts_loss
        state = await resolving.resolve_point(self.context(), point, self.location, Backoff(1, 1))
        login = login_for(self.access, "seed")
        return await self.location.run(plan_for, state, self.location, "1", "3.6", login, accepts_loss)

    def context(self):
        kube = Mock(guards=())
        ctx = Context(Cluster(self.raw), OWNER, Settings("me", "image"), ports(kube), self._clients, None, self._shared)

        async def report(patch=None, *updates, drop=(), owner=None):
            self.raw["status"]["backup"] = (self.status | (patch or BackupStatus())).dump()
            ctx.cluster, self.condition = Cluster(self.raw), updates[0] if updates else self.condition

        async def event(reason, message, warning=False):
            self.events.append((reason, message))

        ctx.report, ctx.event, ctx.target, ctx.pods = report, event, self._target, AsyncMock(return_value=[])
        ctx.loop = self
        ctx.refresh, ctx.maintenance = AsyncMock(), lambda *_, **__: nullcontext()
        return ctx

    def _start(self):
        self._clients, self._shared = Clients(GRPC, CLOCK), {}
        self.ctx = self.context()

    async def _target(self):
        members = [
            TargetMember(m.name, replace(m.endpoint, access=self.access), "", process=str(m.process.pid))
            for m in self.members
        ]
        return Target(tuple(members), self.access)
