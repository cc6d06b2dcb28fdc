"""Turns a stored snapshot into the file that etcd wrote, and checks it."""

from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

from backup.errors import BackupRefused
from backup.format.bolt import snapshot_from_copy
from backup.format.checksum import Checksum
from backup.format.envelope import AGE_MAGIC, CHUNK, ZIP_MAGIC, ZSTD_MAGIC, Keys, decompress, unzip
from backup.restore.plan import RestorePlan
from backup.store.port import Downloads

if TYPE_CHECKING:  # a gate does without the catalog
    from backup.catalog.location import Location

MAX_IMPORT = 64 * 2**30
_MAGIC_BY_SUFFIX = {".age": AGE_MAGIC, ".zst": ZSTD_MAGIC}
_UNCHECKED = (
    "The file is a copy of a member's database and has no checksum. Its pages were checked, but damage inside a value"
    " would not be noticed, and writes that were only in that member's write-ahead log are missing."
)


def fetch_snapshot(plan: RestorePlan, target: Path, downloads: Downloads) -> str:
    """Download, decrypt, decompress and verify, with at most two stages on the disk. Returns a caveat, if any."""
    limit = plan.size or MAX_IMPORT
    stage = target.with_name(f"{target.name}.part")
    try:
        downloads.fetch(plan.link(plan.snapshot), stage, limit + limit // 64 + CHUNK)
        try:
            return _unwrap(stage, target, plan, limit)
        except BackupRefused as error:
            raise BackupRefused(f"cannot restore {plan.snapshot.key}: {error}") from None
    finally:
        stage.unlink(missing_ok=True)


def check_readable(location: "Location", key: str) -> None:
    """Reads an object's first bytes as a restore would. It blocks, tries once, and raises BackupError."""
    magic = _MAGIC_BY_SUFFIX.get(PurePosixPath(key).suffix, b"")
    if not location.store.first_bytes(key).startswith(magic):
        raise BackupRefused(
            f"a restore could not download {location.store.url(key)}: the answer is not what was stored;"
            " check s3.endpoint and any proxy before it"
        )


def _unwrap(stage: Path, target: Path, plan: RestorePlan, limit: int) -> str:
    with stage.open("rb") as source:
        if source.read(len(AGE_MAGIC)) == AGE_MAGIC:
            source.seek(0)
            with target.open("wb") as file:
                Keys(plan.identities).decrypt(source, file.write)
            target.replace(stage)
    checksum = Checksum()
    with stage.open("rb") as source, target.open("wb") as file:
        zipped = source.peek().startswith(ZIP_MAGIC)
        for chunk in unzip(source, limit) if zipped else decompress(source, limit):
            checksum.update(chunk)
            file.write(chunk)
    if not checksum.size:
        raise BackupRefused("it is empty")
    # A database file is whole pages, and a snapshot adds a checksum. etcdutl tells them apart in the same way.
    if not plan.sha256 and not checksum.size % 512:
        target.replace(stage)
        snapshot_from_copy(stage, target)
        return _UNCHECKED
    if not checksum.intact:
        raise BackupRefused("it is truncated, damaged or not an etcd snapshot: the checksum at its end does not match")
    if plan.sha256 and checksum.of_file != plan.sha256:
        raise BackupRefused("it is not the snapshot that its manifest describes: the SHA-256 differs")
    return ""
