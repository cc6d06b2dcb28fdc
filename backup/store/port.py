"""The ports to a store: one for a process that has its keys, and one for a Pod that has only presigned URLs.

Every call blocks, ends in bounded time, and fails with a BackupError.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Protocol, TypeVar

from common.ports import Clock

if TYPE_CHECKING:  # a gate starts faster without the API's models
    from backup.store.settings import Settings

T = TypeVar("T")
Item = TypeVar("Item")

FIRST_BYTES = 64
Deletion = Literal["gone", "hidden", "locked"]
"""A store that keeps versions only hides an object."""


@dataclass(frozen=True, slots=True)
class Entry:
    key: str
    size: int
    modified: datetime
    etag: str = ""
    """It changes with the content."""


class Store(Protocol):
    """Two stores are equal if they were opened alike."""

    @property
    def clock(self) -> Clock: ...

    @property
    def settings(self) -> "Settings": ...

    @property
    def within(self) -> str:
        """The folder, or the one key, that it may touch. Any other key raises OutsidePrefix."""

    @property
    def download_proxy(self) -> str:
        """The proxy through which a Pod reaches the presigned URLs, if any."""

    def confined_to(self, within: str) -> "Store":
        """The same store, for another folder."""

    def url(self, key: str) -> str:
        """How messages, timelines and plans name a key. It is `url("")` and then the key."""

    def scan(self, prefix: str, after: str = "", page_size: int = 1000) -> Iterator[Entry]:
        """The objects whose keys sort after `after`, in order. A page is fetched when it is needed.

        Half a listing is an error. Give `after` only for a folder without subfolders, or SeaweedFS skips keys.
        """

    def folders(self, prefix: str, page_size: int = 1000) -> Iterator[str]:
        """Like `scan`, for the folders directly under the prefix. Each is a whole path that ends with a slash."""

    def get(self, key: str, limit: int) -> bytes:
        """Raises BackupRefused for an object of more than `limit` bytes, and with the code NoSuchKey for none."""

    def get_range(self, key: str, start: int, size: int) -> bytes:
        """Up to `size` bytes, from a `start` that lies inside the object."""

    def first_bytes(self, key: str) -> bytes:
        """Up to FIRST_BYTES of an object, read as a restore reads it. It tries once."""

    def put(self, key: str, data: bytes | bytearray) -> None: ...

    def upload(self, key: str) -> AbstractContextManager[Callable[[bytes], None]]:
        """Yields a write function. The object appears only if the block ends well."""

    def abort_uploads(self, prefix: str, before: datetime) -> None:
        """Frees what the uploads of a killed process have left behind."""

    def delete(self, key: str) -> Deletion:
        """An object that does not exist is no error."""

    def frees_hidden(self, folder: str) -> bool:
        """Whether the store itself will free the objects that `delete` has only hidden there. False if unknown."""

    def presign_all(self, keys: Iterable[str]) -> dict[str, str]:
        """For each key, a URL with which `Downloads` can read it."""

    async def run(self, function: Callable[[], T]) -> T:
        """Runs a function that calls this store off the event loop. Cancelling this ends its call."""

    def each(self, function: Callable[[Item], T], items: Iterable[Item]) -> list[T]:
        """The results in the order of the items. The calls may run side by side."""


Stores = Callable[["Settings", str, bool], Store]
"""Opens a store, confined to a path. The last argument says whether its objects are locked against deletion."""


@dataclass(frozen=True)
class Link:
    """The way to one object. The URL is a credential, so messages name the key."""

    key: str
    url: str = field(repr=False)
    ca: str = field(default="", repr=False)
    proxy: str = field(default="", repr=False)


def links(store: Store, keys: Iterable[str]) -> dict[str, Link]:
    urls = store.presign_all(keys)
    return {key: Link(key, url, store.settings.ca, store.download_proxy) for key, url in urls.items()}


class Downloads(Protocol):
    def fetch(self, link: Link, target: Path, limit: int) -> None:
        """Raises BackupRefused for an object of more than `limit` bytes, or for none. An expired URL is transient."""

    def each(self, function: Callable[[Item], T], items: Iterable[Item]) -> list[T]:
        """The results in the order of the items. The calls may run side by side."""
