"""The backup controller's passes on real members and a real bucket. Only Kubernetes is a stand-in."""

import asyncio
from contextlib import nullcontext
from dataclasses import replace
from unittest.mock import AsyncMock, Mock

from backup.planning import login_for, plan_for
from backup.points import parse_point
from common.cluster import Cluster
from common.etcd import Access, Clients, EtcdError
from common.members import Probe
from common.record import Restore
from controllers.backup_schedule import backups, changelog, decide, resolving
from controllers.backup_schedule.pacing import Backoff
from controllers.runtime.context import Context
from controllers.runtime.settings import Settings
from tests.support.backups import EPOCH, LINEAGE


class BackupLoop:
    def __init__(self, monkeypatch, members, location, continuous, access=None):
        self.members, self.location, self.access = members, location, access or Access()
        self.events, self.verdict, self._requests = [], None, 0
        spec = {"s3": {"bucket": "b"}, "retention": {"keepLast": 9}}
        self.raw = {
            "metadata": {"name": "main", "namespace": "team", "uid": "1", "generation": 1, "annotations": {}},
            "spec": {"backup": spec | ({"continuous": {"interval": "1s"}} if continuous else {})},
            "status": {"ready": True, "record": {"serial": 1, "epoch": EPOCH, "lineage": LINEAGE, "settled": True}},
        }
        monkeypatch.setattr(backups, "locator", lambda _: Mock(own=AsyncMock(side_effect=lambda: self.location)))
        monkeypatch.setattr(changelog, "survey", lambda *_: self._survey())
        self._start()

    @property
    def status(self):
        return Cluster(self.raw).status.backup

    @property
    def backups(self):
        return self.location.catalog().backups

    async def run(self):
        """One pass."""
        self.ctx.cluster, self.ctx.reads = Cluster(self.raw), {}
        await backups.reconcile(self.ctx)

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
        ctx, restore = self.context(), Restore(id="1", point=point)
        state = await resolving.resolve_point(ctx, parse_point(point), self.location, restore, Backoff(1))
        return await self.location.run(plan_for, state, self.location, "1", "3.6", login_for(self.access))

    def context(self):
        kube = Mock(guards=(), list=AsyncMock())
        ctx = Context(
            Cluster(self.raw), backups.OWNER, Settings("me", "image"), kube, self._clients, None, self._shared
        )

        async def report(fields=None, *verdicts, drop=()):
            self.raw["status"]["backup"] = decide.with_fields(self.status, fields or {}).dump()
            ctx.cluster, self.verdict = Cluster(self.raw), verdicts[0] if verdicts else self.verdict

        async def event(reason, message, warning=False):
            self.events.append((reason, message))

        async def pods():
            return [self._pod(member) for member in self.members]

        ctx.report, ctx.event, ctx.pods, ctx.survey = report, event, pods, self._survey
        ctx.look_again, ctx.credentials, ctx.maintenance = AsyncMock(), AsyncMock(), lambda *_, **__: nullcontext()
        return ctx

    def _start(self):
        self._clients, self._shared = Clients(), {}
        self.ctx = self.context()

    def _pod(self, member):
        container = {"name": "etcd", "containerID": str(member.process.pid)}
        return {"metadata": {"name": member.name}, "status": {"containerStatuses": [container]}}

    async def _survey(self):
        async def probe(member):
            client, state = self._clients.to(replace(member.endpoint, access=self.access)), None
            try:
                state = await client.state(1)
                peers = await client.peers(1) if state.leader_id else None
                return Probe(member.name, self._pod(member), client, state, peers)
            except EtcdError as error:
                return Probe(member.name, self._pod(member), client, state, error=error)

        return await asyncio.gather(*map(probe, self.members))
