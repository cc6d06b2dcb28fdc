"""One folder in several stores, as one Store. Objects never change, so it does not matter which store gives one.

A listing has what any store that answers has. A write goes to one store, and the ledger notes that the others lack it.
The keys are those of the first store, whatever prefix the others have.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from datetime import datetime
from heapq import merge
from itertools import chain, groupby, islice
from operator import itemgetter
from typing import Self

from backup.errors import BackupError, BackupRefused, OutsidePrefix
from backup.store.deadline import hurried, is_cancelled
from backup.store.ledger import Ledger, title
from backup.store.paths import is_within
from backup.store.port import FIRST_BYTES, Deletion, Entry, Item, Link, Store, T, links
from backup.store.settings import Settings
from common.ports import Clock

_PIECE = 8 * 2**20
_TRANSFER_GRACE = 10  # seconds, if another store can take its place
_OUTCOMES: tuple[Deletion, ...] = ("gone", "hidden", "locked")


@dataclass(frozen=True)
class Part:
    name: str
    store: Store
    """It is confined to the folder."""


@dataclass(frozen=True)
class Union:
    first: Store
    parts: tuple[Part, ...]
    settings: Settings
    ledger: Ledger = field(compare=False)
    unopened: tuple[tuple[str, str], ...] = ()
    """The name of each copy whose settings are wrong, and why. They count as stores that do not answer."""
    target: str | None = None
    """The one store that is written to, if that is not left to the ledger."""
    patience: float = 3
    """The seconds that a listing waits for a store, if another answers."""
    missed: dict[str, str] = field(default_factory=dict, compare=False)
    """Why a store was left out of a listing, by its name."""

    def anew(self) -> Self:
        """One whose `missed` tells only of its own listings."""
        return replace(self, missed=dict(self.unopened))

    def writing_to(self, name: str) -> Self:
        return replace(self, target=name)

    @property
    def writers(self) -> list[Part]:
        """In the order in which a write tries them."""
        now = self.clock.monotonic()
        parts = (part for part in self.parts if self.target in (None, part.name))
        return sorted(parts, key=lambda part: self.ledger[part.name].drawbacks(now))

    @property
    def clock(self) -> Clock:
        return self.first.clock

    @property
    def within(self) -> str:
        return self.first.within

    @property
    def download_proxy(self) -> str:
        return self.first.download_proxy

    def confined_to(self, within: str) -> Store:
        """Only this folder has copies."""
        return self if within == self.within else self.first.confined_to(within)

    def url(self, key: str) -> str:
        return self.first.url(key)

    async def run(self, function: Callable[[], T]) -> T:
        try:
            return await self.writers[0].store.run(function)
        finally:
            self.ledger.announce()

    def each(self, function: Callable[[Item], T], items: Iterable[Item]) -> list[T]:
        return self.first.each(function, items)

    # Listings

    def scan(self, prefix: str, after: str = "", page_size: int = 1000) -> Iterator[Entry]:
        return (entry for entry, _ in self.holdings(prefix, after, page_size))

    def holdings(self, prefix: str, after: str = "", page_size: int = 1000) -> Iterator[tuple[Entry, list[str]]]:
        """Like `scan`, with the names of the stores that have each object."""

        def listing(part: Part) -> Iterator[tuple[str, Entry, str]]:
            for entry in part.store.scan(self._in(part, prefix), after and self._in(part, after), page_size):
                key = self._out(part, entry.key)
                yield key, Entry(key, entry.size, entry.modified, entry.etag), part.name

        for _, group in groupby(merge(*self._listings(listing), key=itemgetter(0)), itemgetter(0)):
            found = list(group)
            yield found[0][1], [name for _, _, name in found]

    def folders(self, prefix: str, page_size: int = 1000) -> Iterator[str]:
        def listing(part: Part) -> Iterator[str]:
            return (self._out(part, folder) for folder in part.store.folders(self._in(part, prefix), page_size))

        for folder, _ in groupby(merge(*self._listings(listing))):
            yield folder

    def probe(self, name: str) -> None:
        """Raises BackupError unless that store answers now."""
        part = next(part for part in self.parts if part.name == name)
        with self._reading(part), hurried(self.patience):
            next(part.store.folders(part.store.within, 1), None)

    def _listings(self, listing: Callable[[Part], Iterator[T]]) -> list[Iterator[T]]:
        """Of the stores that answer. Only if none does at once are all of them given their full time."""
        now = self.clock.monotonic()
        likely = [part for part in self.parts if self.ledger[part.name].is_worth_asking(now)]
        begun = self._begin(likely, listing, self.patience) or self._begin(self.parts, listing, math.inf)
        for part in self.parts:
            if part.name not in begun:
                self.missed[part.name] = self.ledger[part.name].silence or "it gave no answer"
        if not begun:
            raise BackupError(f"no store answers: {explained(self.missed)}")
        return list(begun.values())

    def _begin(
        self, parts: Iterable[Part], listing: Callable[[Part], Iterator[T]], grace: float
    ) -> dict[str, Iterator[T]]:
        def begin(part: Part) -> tuple[str, Iterator[T] | None]:
            try:
                with self._reading(part), hurried(grace):
                    items = listing(part)
                    return part.name, chain(list(islice(items, 1)), self._rest(part, items))
            except BackupError as error:
                if _is_our_own(error):
                    raise
                return part.name, None

        return {name: items for name, items in self.each(begin, parts) if items}

    def _rest(self, part: Part, items: Iterator[T]) -> Iterator[T]:
        """A store that stops halfway fails the listing. The next one does without it."""
        with self._reading(part):
            yield from items

    @contextmanager
    def _reading(self, part: Part) -> Iterator[None]:
        try:
            yield
        except BackupError as error:
            if not _is_our_own(error):
                self.ledger.note_silence(part.name, str(error), self.clock.monotonic())
            raise
        self.ledger.note_answer(part.name)

    # Reads

    def get(self, key: str, limit: int) -> bytes:
        return self._read(key, self.parts, lambda store, own: store.get(own, limit))

    def get_range(self, key: str, start: int, size: int) -> bytes:
        return self._read(key, self.parts, lambda store, own: store.get_range(own, start, size))

    def first_bytes(self, key: str) -> bytes:
        parts = self.parts if self.target is None else self.writers
        return self._read(key, parts, lambda store, own: store.first_bytes(own))

    def _read(self, key: str, parts: Iterable[Part], read: Callable[[Store, str], bytes]) -> bytes:
        now = self.clock.monotonic()
        ordered = sorted(parts, key=lambda part: bool(self.ledger[part.name].silence))
        failures = list[BackupError]()
        for part in ordered:
            account = self.ledger[part.name]
            if failures and not account.is_worth_asking(now):
                failures.append(BackupError(account.silence))
                continue
            try:
                with hurried(math.inf if part is ordered[-1] else _TRANSFER_GRACE):
                    return read(part.store, self._in(part, key))
            except BackupError as error:
                if _is_our_own(error):
                    raise
                if not isinstance(error, BackupRefused):  # a refusal is an answer, and may be about this object alone
                    self.ledger.note_silence(part.name, str(error), self.clock.monotonic())
                failures.append(error)
        # An object is missing only if every store says so.
        raise next((error for error in failures if error.code != "NoSuchKey"), failures[0])

    def presign_all(self, keys: Iterable[str]) -> dict[str, str]:
        return {key: link.url for key, link in self.links(keys).items()}

    def links(self, keys: Iterable[str]) -> dict[str, Link]:
        """Each leads to the first store that lists the object. One that none lists gets a link that says so."""
        wanted = sorted(set(keys))
        holders = dict[str, str]()
        for folder, group in groupby(wanted, lambda key: key[: key.rfind("/") + 1]):
            neighbours = list(group)
            for entry, names in self.holdings(folder, neighbours[0][:-1]):
                holders[entry.key] = names[0]
                if entry.key >= neighbours[-1]:
                    break
        otherwise = self.writers[0].name
        found = dict[str, Link]()
        for part in self.parts:
            own = {self._in(part, key): key for key in wanted if holders.get(key, otherwise) == part.name}
            found |= {own[key]: link for key, link in links(part.store, own).items()}
        return found

    # Writes

    def put(self, key: str, data: bytes | bytearray) -> None:
        *preferred, last = self.writers
        for part in preferred:
            try:
                with hurried(_TRANSFER_GRACE):
                    return self._put(part, key, data)
            except BackupError as error:
                if _is_our_own(error):
                    raise
        try:
            return self._put(last, key, data)
        except BackupError:
            self.ledger.doubts += 1  # only the answer may have been lost
            raise

    def _put(self, part: Part, key: str, data: bytes | bytearray) -> None:
        with self._writing(part):
            part.store.put(self._in(part, key), data)
        self._note_written(part, key, len(data))

    @contextmanager
    def upload(self, key: str) -> Iterator[Callable[[bytes], None]]:
        """A stream cannot be sent again, so after a failure only the next upload goes to another store."""
        part = self.writers[0]
        size = 0

        def count(data: bytes) -> None:
            nonlocal size
            size += len(data)
            write(data)

        with self._upload(part, key) as write:
            yield count
        self._note_written(part, key, size)

    @contextmanager
    def _upload(self, part: Part, key: str) -> Iterator[Callable[[bytes], None]]:
        """A failure of the block itself is not the store's."""

        def watched(data: bytes) -> None:
            with self._writing(part):
                write(data)

        with ExitStack() as upload:
            write = upload.enter_context(part.store.upload(self._in(part, key)))
            yield watched
            with self._writing(part):
                upload.close()

    def copy(self, entry: Entry) -> None:
        """Gives the target an object that another store has. Memory stays at a few pieces."""
        (target,) = self.writers
        others = [part for part in self.parts if part is not target]
        with self._upload(target, entry.key) as write:
            for start in range(0, entry.size, _PIECE):
                write(self._piece(entry, others, start, min(_PIECE, entry.size - start)))

    def check_download(self, key: str) -> None:
        """Raises BackupError unless a restore could download this object from the target."""
        if self.first_bytes(key) != self.get_range(key, 0, FIRST_BYTES):
            cause = "the answer is not what was stored; check its endpoint and any proxy before it"
            raise BackupRefused(f"a restore could not download {key}: {cause}")

    def _piece(self, entry: Entry, parts: list[Part], start: int, size: int) -> bytes:
        data = self._read(entry.key, parts, lambda store, own: store.get_range(own, start, size))
        if len(data) != size:
            raise BackupError(f"{entry.key} is shorter than the {entry.size} bytes that were listed")
        return data

    @contextmanager
    def _writing(self, part: Part) -> Iterator[None]:
        try:
            yield
        except BackupError as error:
            if not _is_our_own(error):
                self.ledger[part.name].refused_at = self.clock.monotonic()
            raise

    def _note_written(self, holder: Part, key: str, size: int) -> None:
        for part in self.parts:
            if part is not holder:
                self.ledger[part.name].owed.append(Entry(key, size, self.clock.now()))

    # Retention works on each store by itself, so these are only for what a person removes.

    def delete(self, key: str) -> Deletion:
        """Every store must answer, or the object would be copied back."""
        if self.unopened:
            raise BackupRefused(explained(dict(self.unopened)))
        return max(self.each(lambda part: part.store.delete(self._in(part, key)), self.parts), key=_OUTCOMES.index)

    def abort_uploads(self, prefix: str, before: datetime) -> None:
        self.each(lambda part: part.store.abort_uploads(self._in(part, prefix), before), self.parts)

    def frees_hidden(self, folder: str) -> bool:
        return all(part.store.frees_hidden(self._in(part, folder)) for part in self.parts)

    def _in(self, part: Part, key: str) -> str:
        if not is_within(key, self.within):
            raise OutsidePrefix(f"the key {key[:200]!r} is outside {self.url(self.within)}")
        return part.store.within + key.removeprefix(self.within)

    def _out(self, part: Part, key: str) -> str:
        return self.within + key.removeprefix(part.store.within)


def explained(causes: Mapping[str, str]) -> str:
    """`causes` is by the store's name."""
    return "; ".join(f"{title(name)}: {cause}" for name, cause in sorted(causes.items()))


def _is_our_own(error: BackupError) -> bool:
    """It says nothing about the store."""
    return isinstance(error, OutsidePrefix) or is_cancelled()
