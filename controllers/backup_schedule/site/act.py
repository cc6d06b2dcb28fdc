"""Writes one object."""

from backup.catalog.turns import put_turn
from backup.errors import BackupError
from controllers.backup_schedule.site.observe import Memory, content_of
from controllers.backup_schedule.site.plan import ObservedState, Put, Spread
from controllers.runtime.context import Context


async def act(ctx: Context, observed: ObservedState, action: Put | Spread) -> None:
    memory = ctx.state(Memory)
    if isinstance(action, Spread):
        data = await content_of(memory, observed.listings, action.what)
    else:
        data = action.document.dump() if action.document else b""
    lacking = {name: memory.stores[name] for name, listing in observed.listings.items() if action.what not in listing}
    ctx.check()
    written = await memory.health.call(lacking, lambda location: put_turn(location, action.what, data))
    if isinstance(action, Spread):
        return
    if not written:
        raise BackupError(f"no store takes {action.what.name}: {memory.health.errors[next(iter(lacking))]}")
    if action.why:
        await ctx.event("HandedOver" if action.what.kind == "ended" else "TurnWon", action.why)
