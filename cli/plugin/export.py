"""`kubectl etcd export`: any point as a plain snapshot file."""

import shlex
from pathlib import Path

from backup.format.bolt import Database
from backup.restore.planning import plan_for
from backup.restore.replay import revision_of
from backup.restore.seed import build
from backup.store.s3.downloads import DOWNLOADS
from cli.plugin.files import new_file
from cli.plugin.preview import offering, stored_point
from cli.plugin.session import Session
from cli.plugin.terminal import progress_bar
from cli.plugin.text import printable, say
from common.api.requests import PointOptions
from common.etcd.versions import SERIES
from common.units import format_bytes


async def export(session: Session, text: str, file: str) -> None:
    path = Path(file)
    with new_file(path) as draft:
        with offering(lambda other: f"kubectl etcd export {session.named} {other} -o {shlex.quote(file)}"):
            point = await stored_point(session, text)
            accepts_loss = PointOptions.parse(text).accepts_loss
            plan = plan_for(point.source, point.location, "", SERIES[-1], accepts_loss=accepts_loss)
        with progress_bar("Exporting"):
            caveat = build(plan, draft, DOWNLOADS, for_operator=False).caveat
        with draft.open("rb") as written:
            revision, size = revision_of(Database(written)), draft.stat().st_size
    if caveat:
        say(f"Warning: {caveat}")
    result = {"file": str(path), "point": point.pin, "revision": revision, "bytes": size}
    session.print(result, printable(f"Wrote revision {revision} to {path} ({format_bytes(size)}, not encrypted)."))
