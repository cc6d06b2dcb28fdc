"""Deletes what retention no longer keeps, in each store."""

import asyncio

from backup.catalog.location import Catalog
from backup.catalog.retention import ABANDONED_AFTER, prune
from backup.catalog.succession import Identity
from backup.errors import BackupError
from controllers.backup_schedule import metrics
from controllers.backup_schedule.snapshots import plan
from controllers.backup_schedule.snapshots.observe import Notes, observe
from controllers.runtime.context import Context


async def prune_stores(ctx: Context, notes: Notes, catalog: Catalog) -> Catalog:
    """Returns what is left."""
    await ctx.refresh()
    if ctx.cluster.generation != notes.generation:  # the next pass prunes, by the rules that hold now
        return catalog
    notes.prune_due = False
    location = notes.location
    if not plan.may_prune(observe(ctx, notes)):
        return catalog
    notes.prune_remark = ""
    if not location.apart:
        return await _prune_store(ctx, notes, "", catalog) or await location.run(location.catalog)
    await asyncio.gather(*(_prune_store(ctx, notes, name) for name in location.apart if name not in catalog.missed))
    return await location.run(location.catalog)


async def _prune_store(ctx: Context, notes: Notes, name: str, catalog: Catalog | None = None) -> Catalog | None:
    """A store is pruned by what it holds itself. Returns what is left, or None if it failed halfway."""
    location = notes.location.each_store()[name]
    ctx.check()
    try:
        await location.run(location.store.abort_uploads, location.root, ctx.clock.now() - ABANDONED_AFTER)
    except BackupError as error:
        notes.prune_remark += f" Unfinished uploads, if there are any, could not be aborted: {error}."
    try:
        catalog = catalog or await location.run(location.catalog)
        ctx.check()
        identity = Identity.of(ctx.cluster)
        policy = notes.config.policies[name]
        left, more, outcomes = await location.run(prune, catalog, identity, policy, ctx.clock.now())
    except BackupError as error:
        remark = f"Expired backups could not be deleted: {error}"
        notes.prune_remark = remark
        metrics.prune_failures.add(ctx.cluster)
        await ctx.event("PruneFailed", remark, warning=True)
        return None
    notes.prune_due = notes.prune_due or more
    if outcomes:
        is_kept = "hidden" in outcomes and not await location.run(location.store.frees_hidden, location.root)
        notes.versioned[name] = (location.url if name else location.root) if is_kept else ""
    if "locked" in outcomes:
        notes.prune_remark += " Some expired objects are still locked, and will be deleted later."
    return left
