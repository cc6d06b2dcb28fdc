"""etcd's database file, read and written as a stream of sorted records.

bbolt's format (version 2) is a B+tree of pages for each bucket, under one root tree of bucket names.
Writing it bottom-up in one pass is what makes a replay fast and exact: no lease expires meanwhile, and
no limit on requests applies. A real etcd loads every file that is written here before it is used.
"""

import hashlib
import os
import pickle
import struct
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import BinaryIO

from backup.errors import BackupRefused

Record = tuple[bytes, bytes]
_Child = tuple[bytes, int]
"""The first key of a page, and its number."""

_PAGE = struct.Struct("<QHHI")  # id, kind, elements, further pages
_BRANCH = struct.Struct("<IIQ")  # key offset, key size, child page
_LEAF = struct.Struct("<IIII")  # is a bucket, key offset, key size, value size
_META = struct.Struct("<IIIIQQQQQ")  # magic, version, page size, flags, root, sequence, free list, pages, transaction
_BUCKET = struct.Struct("<QQ")  # root page (0: the page follows inline), sequence
_IS_BRANCH, _IS_LEAF, _IS_META = 1, 2, 4
_MAGIC, _VERSION = 0xED0CDAED, 2
_NO_FREE_LIST = 2**64 - 1  # as etcd writes it: free pages are found when the file is opened
_PAGE_SIZE = 4096
_LEAF_SIZE = 4 * _PAGE_SIZE  # a leaf of one page would be half empty with values of 2 KiB
_FANOUT = 100
_LEAVES_IN_MEMORY = 2**20  # bytes
_MAX_NODE = 256 * 2**20
_MOST_NEEDLES = 8  # searching a page for more costs as much as reading its records
_KIND_AT = 8  # the low byte of a page's kind
_MAX_DEPTH = 32
_MAX_BUCKETS = 32  # etcd has about a dozen, and each may claim the whole file


class Database:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._size = os.fstat(file.fileno()).st_size
        self._page_size, self._root, pages, transaction = self._meta(0)
        _, root, other_pages, other_transaction = self._meta(self._page_size)
        if other_transaction > transaction:
            self._root, pages = root, other_pages
        if pages * self._page_size > self._size:
            raise BackupRefused(f"it is truncated: it has {self._size // self._page_size} of its {pages} pages")
        self.size = pages * self._page_size
        self.buckets = dict(islice(self._walk(_BUCKET.pack(self._root, 0)), _MAX_BUCKETS + 1))
        if len(self.buckets) > _MAX_BUCKETS:
            raise BackupRefused(f"the file is not an etcd snapshot: it has more than {_MAX_BUCKETS} buckets")

    @property
    def directory(self) -> Path:
        return Path(self._file.name).parent

    def records(self, bucket: bytes, needles: Sequence[bytes] = ()) -> Iterator[Record]:
        """With `needles`, pages that have none of them may be left out."""
        needles = needles if len(needles) <= _MOST_NEEDLES else ()
        return self._walk(self.buckets[bucket], needles=needles) if bucket in self.buckets else iter(())

    def last_key(self, bucket: bytes) -> bytes:
        tail = self._walk(self.buckets[bucket], backwards=True) if bucket in self.buckets else iter(())
        return next(tail, (b"", b""))[0]

    def right_edge(self, bucket: bytes) -> list[list[_Child]]:
        """The children of each branch from the root to the last leaf. It is empty if the bucket cannot be extended."""
        edge: list[list[_Child]] = []
        with suppress(struct.error):  # reading the records names the damage
            page = _BUCKET.unpack_from(self.buckets[bucket])[0]
            while page and self._page_size == _PAGE_SIZE and len(edge) < _MAX_DEPTH:
                node = self._node(page)
                _, kind, count, further = _PAGE.unpack_from(node)
                if kind == _IS_LEAF:
                    return edge
                if further or count < 2:
                    break
                edge.append([_child(node, _PAGE.size + place * _BRANCH.size) for place in range(count)])
                page = edge[-1][-1][1]
        return []

    def _meta(self, offset: int) -> tuple[int, int, int, int]:
        data = os.pread(self._file.fileno(), _META.size + 8, offset + _PAGE.size)
        if len(data) == _META.size + 8 and data[-8:] == _checksum(data[:-8]):
            magic, version, page_size, _, root, _, _, pages, transaction = _META.unpack_from(data)
            if (magic, version) == (_MAGIC, _VERSION) and page_size >= 512:
                return page_size, root, pages, transaction
        raise BackupRefused("the file is not an etcd snapshot")

    def _node(self, page: int) -> bytes:
        offset = page * self._page_size
        data = os.pread(self._file.fileno(), self._page_size, min(offset, self._size))
        number, _, _, further = _PAGE.unpack_from(data)
        size = (further + 1) * self._page_size
        if number != page:
            raise BackupRefused(f"the snapshot is damaged: page {page} is missing from its place")
        if size > min(_MAX_NODE, self._size - offset):
            raise BackupRefused(f"the snapshot is damaged: page {page} claims {size} bytes")
        return data if size == self._page_size else os.pread(self._file.fileno(), size, offset)

    def _walk(self, bucket: bytes, backwards: bool = False, needles: Sequence[bytes] = ()) -> Iterator[Record]:
        budget = self._size  # a tree reads each page once; a damaged file may have loops

        def visit(node: bytes, depth: int) -> Iterator[Record]:
            nonlocal budget
            _, kind, count, _ = _PAGE.unpack_from(node)
            budget -= len(node)
            if kind not in (_IS_BRANCH, _IS_LEAF) or depth > _MAX_DEPTH or budget < 0:
                raise BackupRefused("the snapshot is damaged: its pages do not form a tree")
            room = len(node)  # records that overlap could claim a page thousands of times
            elements = range(_PAGE.size, _PAGE.size + count * _LEAF.size, _LEAF.size)
            for element in reversed(elements) if backwards else elements:
                if kind == _IS_BRANCH:
                    child = self._node(_BRANCH.unpack_from(node, element)[2])
                    if needles and child[_KIND_AT] == _IS_LEAF and not any(map(child.__contains__, needles)):
                        budget -= len(child)
                    else:
                        yield from visit(child, depth + 1)
                else:
                    _, offset, key_size, value_size = _LEAF.unpack_from(node, element)
                    middle = element + offset + key_size
                    room -= key_size + value_size
                    if middle + value_size > len(node) or room < 0:
                        raise BackupRefused("the snapshot is damaged: a record runs past its page")
                    yield node[element + offset : middle], node[middle : middle + value_size]

        try:
            root = _BUCKET.unpack_from(bucket)[0]
            yield from visit(self._node(root) if root else bucket[_BUCKET.size :], 0)
        except struct.error:
            raise BackupRefused("the snapshot is damaged: a page is cut short") from None


def _child(branch: bytes, element: int) -> _Child:
    offset, key_size, page = _BRANCH.unpack_from(branch, element)
    return branch[element + offset : element + offset + key_size], page


def is_database(start: bytes) -> bool:
    """Tells a bbolt file by its first 20 bytes."""
    return start[_PAGE.size : _PAGE.size + 4] == _MAGIC.to_bytes(4, "little")


def snapshot_from_copy(source: Path, target: Path) -> None:
    """Make a snapshot of a copy of a member's database file. Every page in use is read, and so checked."""

    def in_order(records: Iterator[Record]) -> Iterator[Record]:
        last = b""
        for key, value in records:
            if key <= last:
                raise BackupRefused("the snapshot is damaged: its records are out of order")
            yield (last := key), value

    with source.open("rb") as file:
        database = Database(file)
        write_snapshot(target, {name: in_order(database.records(name)) for name in database.buckets})


def write_snapshot(path: Path, buckets: Mapping[bytes, Iterable[Record]]) -> None:
    """Write a database of these sorted records, and the SHA-256 that etcdutl expects after it."""
    with path.open("wb", buffering=2**20) as file:
        file.seek(2 * _PAGE_SIZE)
        _finish(file, {name: _BUCKET.pack(_tree(file, buckets[name], 0), 0) for name in sorted(buckets)})


def extend_snapshot(path: Path, revisions: list[Record], buckets: Mapping[bytes, Iterable[Record]]) -> None:
    """Add later records to the bucket `key`, which must have a right edge, and replace these other buckets.

    No other record is read. The pages that are left behind become free ones.
    """
    with path.open("r+b") as file:
        database = Database(file)
        edge = database.right_edge(b"key")
        file.truncate(database.size)
        file.seek(database.size)
        level = edge.pop() + [_leaf(file, batch, 0) for batch in _batches(revisions) if batch]
        while edge:
            level = edge.pop()[:-1] + _branches(file, iter(level), len(level))
        roots = {b"key": _root(file, iter(level), len(level))}
        roots |= {name: _tree(file, buckets[name], 0) for name in sorted(buckets)}
        _finish(file, database.buckets | {name: _BUCKET.pack(root, 0) for name, root in roots.items()})


def _finish(file: BinaryIO, buckets: Mapping[bytes, bytes]) -> None:
    root = _tree(file, sorted(buckets.items()), 1)
    pages = file.tell() // _PAGE_SIZE
    for page in (0, 1):
        meta = _META.pack(_MAGIC, _VERSION, _PAGE_SIZE, 0, root, 0, _NO_FREE_LIST, pages, page)
        file.seek(page * _PAGE_SIZE)
        file.write(_PAGE.pack(page, _IS_META, 0, 0) + meta + _checksum(meta))
    file.seek(0, os.SEEK_END)
    file.flush()
    with Path(file.name).open("rb") as written:
        file.write(hashlib.file_digest(written, "sha256").digest())


def _tree(file: BinaryIO, records: Iterable[Record], is_bucket: int) -> int:
    # The leaves of a large database are too many to list in memory.
    with tempfile.SpooledTemporaryFile(_LEAVES_IN_MEMORY, dir=str(Path(file.name).parent)) as leaves:
        size = 0
        for batch in _batches(records):
            pickle.dump(_leaf(file, batch, is_bucket), leaves)
            size += 1
        leaves.seek(0)
        return _root(file, (pickle.load(leaves) for _ in range(size)), size)


def _root(file: BinaryIO, level: Iterator[_Child], size: int) -> int:
    while size > 1:
        branches = _branches(file, level, size)
        level = iter(branches)
        size = len(branches)
    return next(level)[1]


def _branches(file: BinaryIO, level: Iterator[_Child], size: int) -> list[_Child]:
    """They get even shares, because bbolt asserts that a branch has two children or more."""
    count = -(-size // _FANOUT)
    shares = (size * (i + 1) // count - size * i // count for i in range(count))
    return [_branch(file, list(islice(level, share))) for share in shares]


def _batches(records: Iterable[Record]) -> Iterator[list[Record]]:
    batch: list[Record] = []
    size = _PAGE.size
    for record in records:
        need = _LEAF.size + len(record[0]) + len(record[1])
        if batch and size + need > _LEAF_SIZE:
            yield batch
            batch, size = [], _PAGE.size
        batch.append(record)
        size += need
    yield batch


def _leaf(file: BinaryIO, records: list[Record], is_bucket: int) -> _Child:
    elements, data, offset = [], list[bytes](), len(records) * _LEAF.size
    for key, value in records:
        elements.append(_LEAF.pack(is_bucket, offset, len(key), len(value)))
        data += key, value
        offset += len(key) + len(value) - _LEAF.size
    return data[0] if data else b"", _append(file, _IS_LEAF, elements, data)


def _branch(file: BinaryIO, children: list[_Child]) -> _Child:
    elements, offset = [], len(children) * _BRANCH.size
    for key, page in children:
        elements.append(_BRANCH.pack(offset, len(key), page))
        offset += len(key) - _BRANCH.size
    return children[0][0], _append(file, _IS_BRANCH, elements, [key for key, _ in children])


def _append(file: BinaryIO, kind: int, elements: list[bytes], data: list[bytes]) -> int:
    body, page = b"".join(elements + data), file.tell() // _PAGE_SIZE
    pages = -(-(_PAGE.size + len(body)) // _PAGE_SIZE)
    file.write((_PAGE.pack(page, kind, len(elements), pages - 1) + body).ljust(pages * _PAGE_SIZE, b"\0"))
    return page


def _checksum(data: bytes) -> bytes:
    """FNV-1a, 64 bits."""
    value = 0xCBF29CE484222325
    for byte in data:
        value = (value ^ byte) * 0x100000001B3 % 2**64
    return value.to_bytes(8, "little")
