"""Builds an initial member's data directory beside the old one.

Bootstrap and every kind of restore go through `etcdutl snapshot restore`, so no member ever starts a cluster by itself.
"""

import shutil
from pathlib import Path

from agent.volume import Volume
from backup.format.bolt import Database
from backup.restore.login import add_login, mounted_login
from backup.restore.scratch import etcdutl, scratch_etcd
from common.gate import LOGIN_PATH, DataDirMarker, Permit


def build(volume: Volume, name: str, permit: Permit, lineage: str, seed_secret: Path) -> None:
    volume.work.mkdir()
    try:
        if not (snapshot := _snapshot(volume, permit, seed_secret)):
            return  # the gate tries again, with the permit that it has by then
        restore(snapshot, built := volume.work / "built", name, permit)
        volume.stage(built, DataDirMarker(lineage, permit.epoch))
    finally:
        shutil.rmtree(volume.work, ignore_errors=True)


def restore(snapshot: Path, data_dir: Path, name: str, permit: Permit) -> None:
    flags = [
        f"--data-dir={data_dir}",
        f"--name={name}",
        f"--initial-cluster={permit.founders}",
        f"--initial-advertise-peer-urls={dict(pair.split('=') for pair in permit.founders.split(','))[name]}",
        f"--initial-cluster-token={permit.epoch}",
        "--skip-hash-check",  # a backup's hash has just been checked, and a database file has none
    ]
    if permit.revision:
        with snapshot.open("rb") as file:  # etcdutl bumps from the last record
            revision = int.from_bytes(Database(file).last_key(b"key")[:8])
        flags += [f"--bump-revision={max(permit.revision - revision, 1)}", "--mark-compacted"]
    etcdutl(permit.series, "snapshot", "restore", snapshot, *flags)


def _snapshot(volume: Volume, permit: Permit, seed_secret: Path) -> Path | None:
    source = volume.work / "source"
    if permit.source == "backup":
        from backup.restore.seed import fetch_seed
        from backup.store.s3.downloads import DOWNLOADS

        return source if fetch_seed(seed_secret, permit, source, DOWNLOADS) else None
    login = mounted_login(Path(LOGIN_PATH), permit.login) if permit.login else None
    if permit.login and not login:
        return None
    flags = []
    if permit.source == "survivor":
        from agent.wal import commit_everything

        shutil.copytree(volume.data / "member", source / "member")
        commit_everything(source)
        flags = ["--force-new-cluster"]
    with scratch_etcd(permit.series, source, *flags):
        database = source / "member/snap/db"
    return add_login(database, login, volume.work / "locked") if login else database
