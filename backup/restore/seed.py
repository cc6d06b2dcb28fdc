"""Builds the snapshot file that a plan describes. A Job verifies the result, and each gate builds the same bytes."""

import os
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from aetcd import rpc

from backup.errors import BackupRefused
from backup.format import leases, segments
from backup.format.bolt import Database, Record, extend_snapshot, write_snapshot
from backup.format.envelope import Keys
from backup.format.layout import Segment
from backup.restore.download import fetch_snapshot
from backup.restore.login import auth_buckets, with_login
from backup.restore.plan import RestorePlan
from backup.restore.replay import changes, records_between, replay, revision_of, short_tail
from backup.store.port import Downloads
from common.etcd.versions import SERIES
from common.gate import Permit


class Built(NamedTuple):
    checksum: str
    caveat: str
    """What could not be checked of the source."""


def mounted_plan(secret_dir: Path, restore_id: str) -> RestorePlan | None:
    """None until the kubelet has delivered this restore's Secret."""
    try:
        plan = RestorePlan.mounted(secret_dir)
    except FileNotFoundError:
        return None
    return plan if plan.id == restore_id else None


def fetch_seed(secret_dir: Path, permit: Permit, target: Path, downloads: Downloads) -> bool:
    """Builds a gate's snapshot. Returns False until the kubelet has delivered the plan that the permit is for."""
    plan = mounted_plan(secret_dir, permit.restore_id)
    if not (plan and plan.checksum and plan.checksum == permit.checksum):
        return False
    if plan.checksum not in (build(plan, target, downloads).checksum, plan.stand_in):
        raise BackupRefused(f"{plan.snapshot.key} or its change log has changed since the restore was verified")
    return True


def build(plan: RestorePlan, target: Path, downloads: Downloads, for_operator: bool = True) -> Built:
    """Writes the plan's state to `target`, as a snapshot. For the operator, it gets the plan's login."""
    with tempfile.TemporaryDirectory(dir=target.parent) as directory:
        base = Path(directory, "base")
        log = _fetch_log(plan, downloads, Path(directory))
        # The longest downloads come last, because a URL may expire, but only before its download starts.
        alive = _alive(plan, downloads, Path(directory, "leases"))
        auth = _later_auth(plan, downloads, base)
        caveat = fetch_snapshot(plan, base, downloads)
        with base.open("rb") as file:
            database = Database(file)
            _check_version(database, plan.minor)
            login = with_login(auth or auth_buckets(database), plan.login) if for_operator else {}
            changed: dict[bytes, Iterable[Record]] = {**auth, **login}
            until = plan.revision if plan.segments else revision_of(database)
            may_extend = plan.may_extend and for_operator and not _must_compact(plan, database)
            if may_extend and (tail := short_tail(database, log(), until, alive)):
                extend_snapshot(base, tail.revisions, changed | {b"lease": tail.leases})
                base.replace(target)
            elif changed := changed | _replayed(plan, database, log, until, alive):
                write_snapshot(target, {name: database.records(name) for name in database.buckets} | changed)
            else:
                base.replace(target)
    with target.open("rb") as file:
        file.seek(-32, os.SEEK_END)
        return Built(file.read().hex(), caveat)


def _replayed(
    plan: RestorePlan,
    database: Database,
    log: Callable[[], Iterator[segments.Content]],
    until: int,
    alive: leases.LiveLeases | None,
) -> dict[bytes, Iterable[Record]]:
    """The buckets that differ from the snapshot's."""
    if plan.segments or _must_compact(plan, database):
        compact = plan.fingerprint.compacted if plan.fingerprint else until
        return replay(database, log, until, min(compact, until), alive, plan.accepts_loss) | {b"alarm": ()}
    if alive and database.last_key(b"lease"):
        staying = list(replay(database, log, until, 0, alive)[b"lease"])
        if staying != list(database.records(b"lease")):
            return {b"lease": staying}
    return {}


def _must_compact(plan: RestorePlan, database: Database) -> bool:
    """Alarms belong to members that are gone, and one of them may be the reason for this restore."""
    return bool(plan.fingerprint or database.last_key(b"alarm"))


@contextmanager
def history(
    plan: RestorePlan, scratch: Path, downloads: Downloads, needles: Sequence[bytes] = ()
) -> Iterator[tuple[int, Iterator[rpc.KeyValue]]]:
    """The revision of the plan's state, and the changes that lead to it. Nothing is held in memory."""
    with tempfile.TemporaryDirectory(dir=scratch) as directory:
        base = Path(directory, "base")
        log = _fetch_log(plan, downloads, Path(directory))
        fetch_snapshot(plan, base, downloads)
        with base.open("rb") as file:
            database = Database(file)
            _check_version(database, SERIES[-1])
            until = plan.revision if plan.segments else revision_of(database)
            yield until, changes(database, log(), until, needles)


@contextmanager
def later_history(plan: RestorePlan, after: int, scratch: Path, downloads: Downloads) -> Iterator[Iterator[Record]]:
    """The records that lead from a revision to the plan's state. Its snapshot is not downloaded."""
    with tempfile.TemporaryDirectory(dir=scratch) as directory:
        log = _fetch_log(plan, downloads, Path(directory))
        yield records_between(log(), after, plan.revision)


def _fetch_log(plan: RestorePlan, downloads: Downloads, directory: Path) -> Callable[[], Iterator[segments.Content]]:
    """Returns a function that reads the log from its start."""
    files = [directory / str(number) for number in range(len(plan.segments))]

    def fetch(number: int) -> None:
        downloads.fetch(plan.link(plan.segments[number]), files[number], segments.MAX_STORED)

    downloads.each(fetch, range(len(files)))

    def log() -> Iterator[segments.Content]:
        for download, file in zip(plan.segments, files, strict=True):
            if segment := Segment.from_key(download.key, 0):
                yield segments.Content(segment, file.read_bytes(), Keys(plan.identities))

    return log


def _later_auth(plan: RestorePlan, downloads: Downloads, scratch: Path) -> dict[bytes, list[Record]]:
    """Reads the users from the later snapshot, and deletes that, so the disk never holds both snapshots."""
    if not plan.users:
        return {}
    fetch_snapshot(plan.model_copy(update=dict(plan.users)), scratch, downloads)
    with scratch.open("rb") as file:
        found = auth_buckets(Database(file))
    scratch.unlink()
    return found


def _alive(plan: RestorePlan, downloads: Downloads, file: Path) -> leases.LiveLeases | None:
    if not plan.leases:
        return None
    downloads.fetch(plan.link(plan.leases), file, segments.MAX_STORED)
    return leases.unpack(plan.leases.key, file.read_bytes(), Keys(plan.identities))


def _check_version(database: Database, minor: str) -> None:
    if b"key" not in database.buckets or b"meta" not in database.buckets:
        raise BackupRefused("the file is not an etcd snapshot")
    # Only 3.6 and later record the format of their storage.
    written = dict(database.records(b"meta")).get(b"storageVersion")
    written = written or dict(database.records(b"cluster")).get(b"clusterVersion")
    if not (found := re.match(rb"([0-9]{1,4})\.([0-9]{1,4})", written or b"")):
        return
    version, source = (int(found[1]), int(found[2])), found[0].decode()
    if version > tuple(map(int, minor.split("."))):
        raise BackupRefused(
            f"the snapshot is from etcd {source}, which {minor} cannot load; restore it into {source} or later"
        )
    if (3, 0) < version < (3, 4):  # 3.0 is what any cluster says before its members have agreed
        raise BackupRefused(f"the snapshot is from etcd {source}; only those from 3.4 and later can be restored")
