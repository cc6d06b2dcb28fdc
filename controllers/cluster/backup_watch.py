"""A backup controller that has stopped cannot say so. This controller sees its leader Lease stand still, and does."""

import math
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

from common.api.model import Json
from common.api.names import API_VERSION, CONTROLLER_DOWN
from common.api.status import BackupStatus, Condition
from common.kube.errors import KubeError
from common.kube.report import Owner
from common.units import timestamp
from controllers.runtime.context import Context

_READY = "BackupReady"
_OTHERS = ("timeline", "copies")
_FIELDS = [info.alias for name, info in BackupStatus.model_fields.items() if not ("drill" in name or name in _OTHERS)]
BACKUP_OWNER = Owner("backup", tuple(f"backup.{name}" for name in _FIELDS), (_READY,))
"""The condition is written in its owner's name. With a second owner, the first could never remove it again."""
_READ_EVERY = 30
_SILENCE = 120
"""Seconds. A restart, or a move off a dead node, takes less."""


@dataclass
class _LeaderLease:
    """One for all clusters. Its times are of this process's clock, so no two clocks need to agree."""

    renewal: str | None = None
    """Empty if there is no such Lease, and None while that is not known."""
    unchanged_since: float = 0
    read_at: float = -math.inf

    async def is_silent(self, ctx: Context) -> bool:
        if ctx.clock.monotonic() >= self.read_at + _READ_EVERY:
            await self._read(ctx)
        return self.renewal is not None and self.read_at >= self.unchanged_since + _SILENCE

    async def _read(self, ctx: Context) -> None:
        before = self.renewal
        self.renewal = None
        self.read_at = ctx.clock.monotonic()
        found = await ctx.kube.get("Lease", ctx.settings.own_namespace, ctx.settings.lease_of("backup"))
        self.renewal = (found or {}).get("spec", {}).get("renewTime", "")
        if self.renewal != before:
            self.unchanged_since = self.read_at


@dataclass
class _Reported:
    occasion: tuple[str | None, int] | None = None
    """The Lease's last renewal, and the cluster's generation."""


async def report_silence(ctx: Context) -> None:
    """The backup controller writes the condition anew when it is back."""
    if not ctx.cluster.spec.backup:
        return
    lease = ctx.shared_state(_LeaderLease)
    with suppress(KubeError):  # the members come first, and the next pass tries again
        if not await lease.is_silent(ctx):
            return
        # Once only, or this would fight with a backup controller that runs under another Lease.
        occasion = (lease.renewal, ctx.cluster.generation)
        reported = ctx.state(_Reported)
        if reported.occasion != occasion:
            await _report(ctx)
            reported.occasion = occasion


async def _report(ctx: Context) -> None:
    await ctx.refresh(keep=ctx.reads)
    cluster = ctx.cluster
    old = cluster.condition(_READY)
    if not cluster.spec.backup or (old.reason, old.observed_generation) == (CONTROLLER_DOWN, cluster.generation):
        return
    namespace = ctx.settings.own_namespace
    message = (
        "The backup controller does not run, so nothing is backed up or archived."
        f" Nobody renews its Lease {ctx.settings.lease_of('backup')}. See why: kubectl -n {namespace} get deploy,pods"
    )
    status: Json = {"conditions": [_condition(old, message, cluster.generation, ctx.clock.now())]}
    stored = cluster.raw.get("status", {}).get("backup", {})
    if fields := {name: stored[name] for name in _FIELDS if name in stored}:
        status["backup"] = fields
    # Unlike `ctx.report`, this gives up on a conflict: the fields' owner may just have changed them.
    metadata = {key: cluster.raw["metadata"][key] for key in ("name", "namespace", "resourceVersion")}
    body = {"apiVersion": API_VERSION, "kind": "EtcdCluster", "metadata": metadata, "status": status}
    await ctx.kube.apply(body, BACKUP_OWNER.manager, "status")
    await ctx.event(CONTROLLER_DOWN, f"{_READY} is False. {message}", warning=True)


def _condition(old: Condition, message: str, generation: int, now: datetime) -> Json:
    since = old.last_transition_time if old.status == "False" else None
    return {
        "type": _READY,
        "status": "False",
        "reason": CONTROLLER_DOWN,
        "message": message,
        "observedGeneration": generation,
        "lastTransitionTime": timestamp(since or now),
    }
