"""What wraps everything that is stored: zstd, then age if there are keys."""

import gzip
import io
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, BinaryIO, Self

import pyrage
import zstandard

from backup.errors import BackupRefused
from backup.format.bolt import is_database

CHUNK = 2**20
AGE_MAGIC = b"age-encryption.org/"
ZIP_MAGIC = b"PK\x03\x04"
# age tries every identity on every recipient, and no other thread runs meanwhile.
_MAX_IDENTITIES, _MAX_RECIPIENTS, _MAX_HEADER = 128, 16, 2**14
ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
_GZIP_MAGIC = b"\x1f\x8b"


@dataclass(frozen=True)
class Keys:
    """age identities. The first encrypts and all decrypt; with none, nothing is encrypted."""

    identities: tuple[str, ...] = field(default=(), repr=False)

    @classmethod
    def parse(cls, text: str) -> Self:
        lines = {number: line.strip() for number, line in enumerate(text.splitlines(), 1)}
        found = {number: line for number, line in lines.items() if line and not line.startswith("#")}
        if len(found) > _MAX_IDENTITIES:
            raise BackupRefused(f"it holds more than {_MAX_IDENTITIES} identities")
        for number, line in found.items():
            try:
                pyrage.x25519.Identity.from_str(line)
            except pyrage.IdentityError:
                raise BackupRefused(f"line {number} is not an age identity (AGE-SECRET-KEY-1...)") from None
        if not found:
            raise BackupRefused("it holds no age identity (AGE-SECRET-KEY-1...)")
        return cls(tuple(found.values()))

    @property
    def suffix(self) -> str:
        return ".zst.age" if self.identities else ".zst"

    @property
    def recipient(self) -> str:
        """The public half of the key that encrypts."""
        return str(self._parsed()[0].to_public()) if self.identities else ""

    def seal(self, chunks: Iterator[bytes], write: Callable[[bytes], object]) -> None:
        packed = _compress(chunks)
        if not self.identities:
            for chunk in packed:
                write(chunk)
            return
        pipe = _Pipe(packed, write)
        try:
            reader, writer = io.BufferedReader(pipe, CHUNK), pipe
            pyrage.encrypt_io(reader, writer, [self._parsed()[0].to_public()])
        finally:
            if pipe.failure:
                raise pipe.failure

    def decrypt(self, source: BinaryIO, write: Callable[[bytes], object]) -> None:
        if not self.identities:
            raise BackupRefused("it is encrypted, and no encryptionSecret is set")
        header, end, _ = source.read(_MAX_HEADER).partition(b"\n--- ")
        source.seek(0)
        if header.count(b"\n-> X25519 ") > _MAX_RECIPIENTS or (not end and len(header) == _MAX_HEADER):
            raise BackupRefused(f"it is damaged, or encrypted to more than {_MAX_RECIPIENTS} recipients")
        pipe = _Pipe(iter(()), write)
        try:
            pyrage.decrypt_io(source, pipe, self._parsed())
        except (pyrage.DecryptError, OSError) as error:
            if "No matching keys" in str(error):
                raise BackupRefused("no key in the encryptionSecret decrypts it") from None
            raise BackupRefused(f"it is damaged: age says {error}") from None
        finally:
            if pipe.failure:
                raise pipe.failure

    def _parsed(self) -> list[Any]:
        return [pyrage.x25519.Identity.from_str(identity) for identity in self.identities]


def decompress(source: BinaryIO, limit: int) -> Iterator[bytes]:
    """The content of a zstd, gzip or plain file, refused as soon as it exceeds `limit` bytes."""
    magic = source.read(4)
    source.seek(0)
    reader: Any = source
    if magic == ZSTD_MAGIC:
        reader = zstandard.ZstdDecompressor(max_window_size=2**27).stream_reader(source, CHUNK, read_across_frames=True)
    elif magic.startswith(_GZIP_MAGIC):
        reader = gzip.GzipFile(fileobj=source)
    try:
        yield from _at_most(reader, limit)
    except (zstandard.ZstdError, gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise BackupRefused(f"it is damaged: {error}") from None


def unzip(source: BinaryIO, limit: int) -> Iterator[bytes]:
    """The one snapshot in a zip archive. k3s zips it alone, and RKE together with its cluster's state."""
    try:
        with zipfile.ZipFile(source) as archive:
            if any(item.compress_type > zipfile.ZIP_DEFLATED for item in archive.infolist()):  # read without a limit
                raise BackupRefused("the zip archive uses another method than deflate")
            found = [item for item in archive.infolist() if is_database(archive.open(item).read(20))]
            if len(found) != 1:
                raise BackupRefused(f"the zip archive holds {len(found)} etcd snapshots, and must hold one")
            yield from _at_most(archive.open(found[0]), limit)
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, ValueError, RuntimeError) as error:
        raise BackupRefused(f"the zip archive is damaged, or needs a password: {error}") from None


def _at_most(reader: Any, limit: int) -> Iterator[bytes]:
    while chunk := reader.read(CHUNK):
        if (limit := limit - len(chunk)) < 0:
            raise BackupRefused("it unpacks to more than it may hold")
        yield chunk


def _compress(chunks: Iterator[bytes]) -> Iterator[bytes]:
    compressor = zstandard.ZstdCompressor(level=1, write_checksum=True).compressobj()
    yield from filter(None, map(compressor.compress, chunks))
    yield compressor.flush()


class _Pipe(io.RawIOBase):
    """The reader and the writer that pyrage needs. It keeps any exception, which pyrage would disguise or swallow."""

    def __init__(self, chunks: Iterator[bytes], write: Callable[[bytes], object]) -> None:
        self._chunks, self._write = chunks, write
        self._rest = memoryview(b"")
        self.failure: BaseException | None = None

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._rest = self._rest or memoryview(self._remembering(next, self._chunks, b""))
        size = min(len(buffer), len(self._rest))
        buffer[:size], self._rest = self._rest[:size], self._rest[size:]
        return size

    def write(self, data: Any) -> int:
        self._remembering(self._write, bytes(data))
        return len(data)

    def _remembering(self, function: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return function(*arguments)
        except BaseException as error:
            self.failure = self.failure or error
            raise
