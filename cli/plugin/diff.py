"""`kubectl etcd diff`: what changed between two points, or since one."""

import re
from collections import Counter

from backup.restore.keys.diff import Diff, diff
from backup.store.s3.downloads import DOWNLOADS
from cli.plugin import present
from cli.plugin.arguments import Style
from cli.plugin.comparison import Comparison
from cli.plugin.listing import listing
from cli.plugin.past import Past, reading, rewritten
from cli.plugin.preview import Stored, offering, stored_point
from cli.plugin.session import Session
from cli.plugin.span import point_or_age
from cli.plugin.terminal import tracked
from cli.plugin.text import printable, say
from cli.plugin.tunnel import connected, otherwise
from common.api.key_request import KeyRequest


def choice_of(prefixes: list[str], globs: list[str], keys: list[str]) -> KeyRequest:
    """As in a restore, globs narrow the prefixes. Without any, each brings the text that it begins with."""
    stems = [re.split(r"[*?\[]", glob)[0] for glob in globs]
    return KeyRequest.model_construct(point="", prefixes=prefixes or stems, match=globs, keys=keys, leased=True)


async def show(session: Session, points: list[str], choice: KeyRequest, style: Style) -> None:
    """With only one point, it asks a member."""
    with offering(lambda other: f"give the point '{other}'"):
        before = await stored_point(session, point_or_age(points[0]), keys_only=True)
        after = await stored_point(session, point_or_age(points[1]), keys_only=True) if points[1:] else None
    names = {"from": before.pin, "to": after.pin if after else "now"}
    sides = printable(names["from"]), printable(names["to"])
    counts = Counter[str]()
    with reading() as past, diff(choice, past.directory, DOWNLOADS) as keys, listing(session.target.output) as result:
        logged = rewritten(before, after, choice) if after and choice.prefixes else None
        if logged:
            keys.apply_rewritten(past.records(before, choice), logged)
        else:
            keys.apply("found", past.records(before, choice))
            await _load_second(session, after, choice, past, keys)
        size = keys.size()
        with tracked(keys.differences(), "Comparing", size.puts + size.deletes) as differences:
            for difference in differences:
                comparison = Comparison(*difference, style)
                counts[comparison.type] += 1
                result.add(comparison.dump() if result.output else comparison.text(*sides))
        result.print(names | {type: counts[type] for type in ("created", "changed", "deleted")})
    if not (logged or size.unchanged or counts):
        say(f"Warning: no key matches this choice, at {names['from']} or {names['to']}.")
    else:
        totals = f"{counts['created']} created, {counts['changed']} changed, {counts['deleted']} deleted"
        say(f"From {names['from']} to {names['to']}: {totals}.")
    if not counts and any("*" in prefix for prefix in choice.prefixes):
        say("A prefix is no glob, but --match is.")


async def _load_second(session: Session, point: Stored | None, choice: KeyRequest, past: Past, keys: Diff) -> None:
    if point:
        keys.apply("wanted", past.records(point, choice))
        return
    with otherwise("With latest as the second point, only the backups are read"):
        async with connected(session) as client:
            await present.load(client, choice, keys, "wanted")
