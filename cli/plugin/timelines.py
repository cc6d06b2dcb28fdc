"""`kubectl etcd timelines`: a folder's timelines as a tree, with their writers and ends."""

from collections.abc import Iterator

from backup.catalog.location import Catalog
from backup.catalog.restore_point import format_time
from backup.catalog.succession import Identity, current
from backup.catalog.timelines import Timeline
from backup.catalog.tips import SILENCE, ends, last_revision, last_write, tips
from backup.format.timeline import mark_name
from cli.plugin.preview import identity_of
from cli.plugin.session import Failure, Session
from cli.plugin.text import say, table
from common.api.model import Json
from common.system import CLOCK
from common.units import timestamp

_HEADING = ("TIMELINE", "BEGAN", "CAUSE", "FROM", "WRITER", "BACKUPS", "LAST REVISION", "LAST ACTIVE", "END")
_DEEPEST = 8


async def show(session: Session) -> None:
    location, identity = await session.location(), identity_of(session)
    catalog = location.catalog()
    ended, live = ends(catalog), [tip.id for tip in tips(catalog)]
    items, rows = list[Json](), list[tuple[object, ...]]([_HEADING])
    for drawing, timeline in _tree(catalog):
        items.append(item := _item(catalog, identity, timeline) | {"tip": timeline.id in live})
        if timeline.id in ended:
            item["ended"] = format_time(ended[timeline.id])
        rows.append(_row(drawing, timeline, item))
    session.print({"items": items}, table(rows) if items else "")
    if not items:
        say(f"No timelines found under {location.url}.")
    if len(live) > 1:
        say(f"Warning: there are {len(live)} tips, so a rebuild would wait until its point has --timeline=ID.")
        command = f"kubectl etcd timelines {session.named}"
        own = current(catalog, identity)
        for id in (id for id in live if not (own and own.id == id)):
            say(f"  If the cluster that wrote {id} is gone for good: {command} --abandon={id}")


async def abandon(session: Session, id: str) -> None:
    location, id = await session.location(), id.strip().lower()
    catalog = location.catalog()
    if not (timeline := catalog.timelines.get(id)):
        raise Failure(f"there is no timeline {id!r} under {location.url}")
    if timeline == current(catalog, identity_of(session)):
        raise Failure(f"{id} is the timeline that this cluster writes")
    if id in ends(catalog):
        raise Failure(f"{id} has ended already")
    if tips(catalog) == [timeline]:
        say("Warning: this is the folder's only tip, so a rebuild will wait until its point has --timeline=ID.")
    location.put(id, mark_name("abandoned", max(CLOCK.now(), last_write(catalog, timeline))))
    outcome = f"A rebuild passes it over, and retention applies to it in {SILENCE.days} days."
    revival = "If its cluster is still there, that takes it back within minutes."
    session.print({"timeline": id, "abandoned": True}, f"Abandoned {id}. {outcome} {revival}")


def _tree(catalog: Catalog) -> Iterator[tuple[str, Timeline]]:
    """Each timeline below its parent. The indent stops growing at a depth, so that a long line does not drift."""
    children, known = dict[str, list[Timeline]](), set[str]()
    for timeline in catalog.timelines.values():
        parent = timeline.header.parent
        children.setdefault(parent.timeline if parent and parent.timeline in known else "", []).append(timeline)
        known.add(timeline.id)
    waiting = [("", "", root) for root in reversed(children.get("", []))]
    while waiting:
        drawing, indent, timeline = waiting.pop()
        yield drawing, timeline
        own = children.get(timeline.id, [])
        deepest = 3 * _DEEPEST
        waiting += [(f"{indent}└─ ", f"{indent}   "[:deepest], last) for last in own[-1:]]
        waiting += [(f"{indent}├─ ", f"{indent}│  "[:deepest], branch) for branch in reversed(own[:-1])]


def _item(catalog: Catalog, identity: Identity, timeline: Timeline) -> Json:
    told = timeline.header.model_dump(mode="json", by_alias=True, include={"id", "began", "cause", "detail", "parent"})
    return told | {
        "writer": timeline.header.writer.uid,
        "own": identity.wrote(timeline),
        "backups": len(catalog.of(timeline.id)) + len(catalog.unread.get(timeline.id, ())),
        "lastRevision": last_revision(catalog, timeline),
        "lastActive": timestamp(last_write(catalog, timeline)),
        "seal": timeline.seal and timeline.seal.model_dump(mode="json", include={"time", "revision", "cause"}),
    }


def _row(drawing: str, timeline: Timeline, item: Json) -> tuple[object, ...]:
    header, parent = timeline.header, timeline.header.parent
    origin = f"{parent.folder}{parent.timeline} at rev:{parent.revision or '?'}" if parent else "-"
    writer = "this cluster" if item["own"] else header.writer.uid[:8] or "unknown"
    ending = [f"sealed by a {timeline.seal.cause}"] if timeline.seal else []
    if item["tip"]:
        ending.append("tip")
    elif not ending:
        ending.append("abandoned" if timeline.abandoned else "replaced" if "ended" in item else "-")
    facts = (item["backups"], item["lastRevision"], item["lastActive"], ", ".join(ending))
    return drawing + timeline.id, timestamp(header.began), header.cause, origin, writer, *facts
