"""The Store port, for a container of Azure Blob Storage."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import partial
from typing import Any, Self
from urllib.parse import quote

from azure.storage.blob import BlobBlock, BlobPrefix, ContainerClient, generate_blob_sas

from backup.errors import BackupError, BackupRefused, OutsidePrefix
from backup.store.azure.client import call
from backup.store.paths import is_within
from backup.store.port import Deletion, Entry, Item, Link, T
from backup.store.s3.bucket import LISTING_SECONDS, PART_SIZE, check_order
from backup.store.s3.downloads import first_bytes
from backup.store.s3.errors import failing_as
from backup.store.settings import Settings
from backup.store.threads import Pool, in_thread, side_by_side
from common.ports import Clock
from common.proxy import proxy_for
from common.system import CLOCK, RANDOMNESS

_BLOCKS_IN_FLIGHT = 2
_URL_LIFETIME = timedelta(hours=24)
_SKEW = timedelta(minutes=15)
_IMMUTABLE = ("BlobImmutableDueToPolicy", "BlobImmutableDueToLegalHold")


@dataclass(frozen=True)
class AzureStore:
    settings: Settings
    within: str = ""
    clock: Clock = CLOCK

    @property
    def download_proxy(self) -> str:
        """Pods go past a proxy that needs TLS, as docs/operator-reference.md says."""
        proxy = proxy_for(self.settings.endpoint)
        return proxy if proxy.startswith("http://") else ""

    def confined_to(self, within: str) -> Self:
        return replace(self, within=within)

    def url(self, key: str) -> str:
        return f"azure://{self.settings.bucket}/{key}"

    async def run(self, function: Callable[[], T]) -> T:
        return await in_thread(self.settings.tenant, function)

    def each(self, function: Callable[[Item], T], items: Iterable[Item]) -> list[T]:
        return side_by_side(function, items)

    def scan(self, prefix: str, after: str = "", page_size: int = 1000) -> Iterator[Entry]:
        start = after if after > prefix else None

        def listing(container: ContainerClient) -> Any:
            return container.list_blobs(prefix, results_per_page=page_size, start_from=start)

        if start and not after.startswith(prefix):
            return
        last = ""
        for page in self._pages(prefix, listing):
            for blob in page:
                with failing_as(f"cannot list {self.url(prefix)}"):
                    check_order(last, blob.name, prefix)
                last = blob.name
                if blob.name > after:  # the listing begins with that very name
                    yield Entry(blob.name, blob.size, blob.last_modified, blob.etag)

    def folders(self, prefix: str, page_size: int = 1000) -> Iterator[str]:
        for page in self._pages(prefix, lambda container: container.walk_blobs(prefix, results_per_page=page_size)):
            yield from (item.name for item in page if isinstance(item, BlobPrefix))

    def _pages(self, prefix: str, listing: Callable[[ContainerClient], Any]) -> Iterator[list[Any]]:
        """Azure may send an empty page that is not the last."""
        marker = None
        spent = 0.0  # the reader's own time is not counted
        while True:
            started = self.clock.monotonic()
            with self._container("list", prefix) as container:
                pages = listing(container).by_page(marker)
                page = list(next(pages))
                spent += self.clock.monotonic() - started
                if pages.container != self.settings.bucket:
                    raise BackupError("the answer is not a listing of that container; check azure.endpoint")
                if spent > LISTING_SECONDS:
                    raise BackupError(f"the listing does not end within {LISTING_SECONDS} s")
            yield page
            marker = pages.continuation_token
            if not marker:
                return

    def get(self, key: str, limit: int) -> bytes:
        with self._container("read", self._confined(key), limit) as container:
            return container.download_blob(key).readall()

    def get_range(self, key: str, start: int, size: int) -> bytes:
        with self._container("read", self._confined(key), size) as container:
            return container.download_blob(key, start, size).readall()

    def first_bytes(self, key: str) -> bytes:
        link = Link(self.url(key), self.presign_all([key])[key], self.settings.ca, self.download_proxy)
        return first_bytes(link, self.settings.timeout)

    def put(self, key: str, data: bytes | bytearray) -> None:
        with self._writing(key) as container:
            container.upload_blob(key, bytes(data), overwrite=True, validate_content=True)

    @contextmanager
    def upload(self, key: str) -> Iterator[Callable[[bytes], None]]:
        """Memory stays at a few blocks."""
        buffer = bytearray()
        blocks: list[Future[BlobBlock]] = []
        attempt = RANDOMNESS.token(8)  # two sites may copy one object at once

        def send(id: str, data: bytes) -> BlobBlock:
            with self._writing(key) as container:
                container.get_blob_client(key).stage_block(id, data, validate_content=True)
            return BlobBlock(id)

        def launch() -> None:
            if len(blocks) >= _BLOCKS_IN_FLIGHT:
                blocks[-_BLOCKS_IN_FLIGHT].result()
            blocks.append(pool.submit(send, f"{attempt}-{len(blocks):05}", bytes(buffer[:PART_SIZE])))
            del buffer[:PART_SIZE]

        def write(data: bytes) -> None:
            buffer.extend(data)
            while len(buffer) > PART_SIZE:
                launch()

        with Pool(_BLOCKS_IN_FLIGHT) as pool:
            yield write
            if not blocks:
                self.put(key, buffer)
                return
            launch()
            sent = [block.result() for block in blocks]
        with self._writing(key) as container:
            container.get_blob_client(key).commit_block_list(sent)

    def abort_uploads(self, prefix: str, before: datetime) -> None:
        """Azure itself frees the blocks of an unfinished upload after a week."""

    def delete(self, key: str) -> Deletion:
        try:
            with self._container("delete", self._confined(key)) as container:
                container.delete_blob(key)
        except BackupRefused as error:
            if error.code in _IMMUTABLE:
                return "locked"
            if error.code != "NoSuchKey":
                raise
        return "gone"

    def frees_hidden(self, folder: str) -> bool:
        return False

    def presign_all(self, keys: Iterable[str]) -> dict[str, str]:
        base = f"{self.settings.endpoint}/{self.settings.bucket}"
        wanted = list(map(self._confined, keys))
        sign = self._signer() if wanted else str
        return {key: f"{base}/{quote(key)}?{sign(key)}" for key in wanted}

    def _signer(self) -> Callable[[str], str]:
        settings = self.settings
        _, account_key, sas = settings.credentials or ("", "", "")
        if sas:  # no narrower one can be made from it
            return lambda _: sas
        now = self.clock.now()
        expiry = now + _URL_LIFETIME
        secret: dict[str, Any] = {"account_key": account_key}
        if not account_key:
            with failing_as(f"cannot sign for {self.url(self.within)}"), call(settings) as service:
                secret = {"user_delegation_key": service.get_user_delegation_key(now - _SKEW, expiry)}
        return partial(generate_blob_sas, settings.account, settings.bucket, permission="r", expiry=expiry, **secret)

    def _confined(self, key: str) -> str:
        if not is_within(key, self.within):
            raise OutsidePrefix(f"the key {key[:200]!r} is outside {self.url(self.within)}")
        return key

    @contextmanager
    def _container(self, verb: str, key: str, limit: int | None = None) -> Iterator[ContainerClient]:
        with failing_as(f"cannot {verb} {self.url(key)}"), call(self.settings, limit) as service:
            yield service.get_container_client(self.settings.bucket)

    @contextmanager
    def _writing(self, key: str) -> Iterator[ContainerClient]:
        """A key gets its content once, so an immutable blob has it already."""
        try:
            with self._container("write", self._confined(key)) as container:
                yield container
        except BackupRefused as error:
            if error.code not in _IMMUTABLE:
                raise
