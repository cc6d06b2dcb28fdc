"""Lists the turns in each store, and reads the catalog when a candidate could start."""

from dataclasses import dataclass, field, replace

from backup.catalog import handover
from backup.catalog.location import Location
from backup.catalog.turns import Turns, get_turn, list_turns
from backup.errors import BackupError
from backup.format.turn import ENDS, End, TurnObject, Win
from backup.store.union import explained
from common.api.requests import PointOptions
from controllers.backup_schedule.site import plan
from controllers.backup_schedule.site.plan import ObservedState
from controllers.backup_schedule.site.stores import Health
from controllers.backup_schedule.source import locator
from controllers.runtime.context import Context


@dataclass
class Memory:
    stores: dict[str, Location] = field(default_factory=dict)
    health: Health = field(default_factory=Health)
    known: frozenset[TurnObject] = frozenset()
    """What any store has listed. A store that falls silent takes nothing back."""
    contents: dict[TurnObject, bytes] = field(default_factory=dict)


async def observe(ctx: Context) -> ObservedState:
    """Raises SpecError or BackupError."""
    location = await ctx.read("location", locator(ctx).own)
    if location.unopened:
        ctx.forget("location")
    memory = _memory(ctx, dict(location.each_store()))
    listings = await memory.health.call(memory.stores, list_turns)
    errors = {name: memory.health.errors[name] for name in memory.stores if name not in listings}
    errors |= location.unopened
    if not listings:
        raise BackupError(f"no store answers: {next(iter(errors.values()))}")
    listed = frozenset[TurnObject]().union(*listings.values())
    memory.known = memory.known | listed if errors else listed
    turns = Turns(memory.known)
    needed = turns.needed_by(ctx.cluster.status.record.lineage)
    contents = {found: await content_of(memory, listings, found) for found in needed}
    wins = {found.turn: Win.parse(data, found.name) for found, data in contents.items() if found.kind == "won"}
    ends = {found: End.parse(data, found.name) for found, data in contents.items() if found.kind in ENDS}
    observed = ObservedState(ctx.clock.now(), ctx.cluster, Turns(memory.known, wins, ends), listings, explained(errors))
    try:
        if plan.wants_start(observed):
            return replace(observed, start=await _start(ctx, observed))
        if observed.is_leaving and not errors:
            await location.run(lambda: handover.only_tip(location.catalog(), observed.site))
    except BackupError as error:
        return replace(observed, catalog_error=str(error))
    return observed


def _memory(ctx: Context, stores: dict[str, Location]) -> Memory:
    if ctx.state(Memory).stores != stores:
        ctx.states[Memory] = Memory(stores)
    return ctx.state(Memory)


async def content_of(memory: Memory, listings: plan.Listings, found: TurnObject) -> bytes:
    if found.kind not in ("won", *ENDS):
        return b""
    if found not in memory.contents:
        having = {name: memory.stores[name] for name, listing in listings.items() if found in listing}
        read = await memory.health.call(having, lambda location: get_turn(location, found))
        if not read:
            raise BackupError(f"no store gives {found.name}")
        memory.contents[found] = next(iter(read.values()))
    return memory.contents[found]


async def _start(ctx: Context, observed: ObservedState) -> handover.Start:
    if observed.standby and plan.wants_takeover(observed):
        return await newest_start(ctx, observed.turns, PointOptions.parse(f" {observed.standby.takeover}").timeline)
    end = observed.end or observed.coming_end
    assert end
    id = end.timeline
    location = await ctx.read("location", locator(ctx).own)
    return await location.run(lambda: handover.handed_over(location.catalog(), id))


async def newest_start(ctx: Context, turns: Turns, id: str = "") -> handover.Start:
    """What a takeover would start from."""
    location = await ctx.read("location", locator(ctx).own)
    return await location.run(lambda: handover.newest(location.catalog(), turns, id))
