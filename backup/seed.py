"""Builds the snapshot file that a plan describes. A Job proves the result; each gate then builds the same bytes."""

import os
import re
import tempfile
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from aetcd import rpc

from backup import segments
from backup.bolt import Database, Record, write_snapshot
from backup.download import Downloader
from backup.envelope import Keys
from backup.errors import Refusal
from backup.format import Segment
from backup.plan import Login, Plan
from backup.replay import replay, revision_of


class Built(NamedTuple):
    checksum: str
    caveat: str
    """What could not be checked of the source."""


def fetch_seed(secret_dir: Path, restore_id: str, target: Path) -> bool:
    """For a gate. False until the kubelet has delivered this restore's Secret."""
    try:
        plan = Plan.mounted(secret_dir)
    except FileNotFoundError:
        return False
    if plan.id != restore_id or not plan.proven:
        return False
    if build(plan, target).checksum != plan.proven:
        raise Refusal(f"{plan.snapshot.key} or its change log has changed since the restore was proven")
    return True


def build(plan: Plan, target: Path) -> Built:
    """Leave the state in `target`."""
    downloader = Downloader(plan.ca)
    with tempfile.TemporaryDirectory(dir=target.parent) as directory:
        base, files = Path(directory, "base"), [Path(directory, str(n)) for n in range(len(plan.segments))]
        caveat = downloader.snapshot(plan, base)
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(lambda item, file: downloader.fetch(item, file, segments.MAX_SIZE), plan.segments, files))

        def log() -> Iterator[segments.Content]:
            for download, file in zip(plan.segments, files, strict=True):
                if segment := Segment.from_key(download.key, 0):
                    yield segments.Content(segment, file.read_bytes(), Keys(plan.identities))

        with base.open("rb") as file:
            database = Database(file)
            _check_version(database, plan.minor)
            changed = _users(database, plan.login)
            # Alarms belong to members that are gone, and one of them may be the reason for this restore.
            if plan.segments or plan.fingerprint or database.last_key(b"alarm"):
                until = plan.revision if plan.segments else revision_of(database)
                compact = plan.fingerprint.compacted if plan.fingerprint else until
                changed |= replay(database, log, until, min(compact, until)) | {b"alarm": ()}
            if changed:
                write_snapshot(target, {name: database.records(name) for name in database.buckets} | changed)
            else:
                base.replace(target)
    with target.open("rb") as file:
        file.seek(-32, os.SEEK_END)
        return Built(file.read().hex(), caveat)


def has_auth(database: Database) -> bool:
    return dict(database.records(b"auth")).get(b"authEnabled") == b"\1"


def _check_version(database: Database, minor: str) -> None:
    if b"key" not in database.buckets or b"meta" not in database.buckets:
        raise Refusal("the file is not an etcd snapshot")
    # Only 3.6 and later record the format of their storage.
    written = dict(database.records(b"meta")).get(b"storageVersion")
    written = written or dict(database.records(b"cluster")).get(b"clusterVersion")
    if not (found := re.match(rb"([0-9]{1,4})\.([0-9]{1,4})", written or b"")):
        return
    version, source = (int(found[1]), int(found[2])), found[0].decode()
    if version > tuple(map(int, minor.split("."))):
        raise Refusal(
            f"the snapshot is from etcd {source}, which {minor} cannot load; restore it into {source} or later"
        )
    if (3, 0) < version < (3, 4):  # 3.0 is what any cluster says before its members have agreed
        raise Refusal(f"the snapshot is from etcd {source}; only those from 3.4 and later can be restored")


def _users(database: Database, login: Login) -> dict[bytes, Iterable[Record]]:
    """Data that the operator cannot log in to would be a cluster that it cannot run."""
    if not has_auth(database):
        return {}
    users = dict(database.records(b"authUsers"))
    if login.password_hash:
        root = rpc.User(name=b"root", password=login.password_hash.encode(), roles=["root"])
        return {b"authUsers": sorted((users | {b"root": root.SerializeToString()}).items())}
    if not login.user:
        raise Refusal("the backup has authentication on, but spec.security has no rootPasswordSecret or clientSecret")
    if "root" not in rpc.User.FromString(users.get(login.user.encode(), b"")).roles:
        raise Refusal(f"the backup has authentication on, and the client certificate's user {login.user!r} is not root")
    return {}
