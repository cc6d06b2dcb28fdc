"""The few things that backups ask of an S3 bucket. Every call blocks, and fails with a BackupError."""

import base64
import hashlib
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from contextvars import Context
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, NamedTuple, Self

from backup.errors import BackupError, BackupRefused, OutsidePrefix
from backup.store.deadline import Deadline
from backup.store.paths import is_within
from backup.store.port import Deletion, Entry, Item, Link, T
from backup.store.s3.client import MAX_ANSWER, client, explained, proxy_of, signer
from backup.store.s3.downloads import first_bytes
from backup.store.settings import Settings
from backup.store.threads import Pool, in_thread, side_by_side
from common.ports import Clock
from common.system import CLOCK

PART_SIZE = 8 * 2**20  # 10,000 parts make 78 GiB
LISTING_SECONDS = 180
_PARTS_IN_FLIGHT = 2
_ABORT_SECONDS = 5
_URL_LIFETIME = 24 * 3600


class Listing(NamedTuple):
    operation: str
    start: str
    markers: tuple[str, ...]
    """The arguments that ask for the next page."""


_OBJECTS = Listing("list_objects_v2", "StartAfter", ("ContinuationToken",))


@dataclass(frozen=True)
class S3Store:
    settings: Settings
    within: str = ""
    """The folder, or the one key, that it may touch. Keys also come from plans and listings, which a tenant edits."""
    clock: Clock = CLOCK

    @property
    def download_proxy(self) -> str:
        proxy = proxy_of(self.settings)
        return proxy if proxy.startswith("http://") else ""  # urllib speaks no TLS to a proxy

    def confined_to(self, within: str) -> Self:
        return replace(self, within=within)

    async def run(self, function: Callable[[], T]) -> T:
        return await in_thread(self.settings.tenant, function)

    def each(self, function: Callable[[Item], T], items: Iterable[Item]) -> list[T]:
        return side_by_side(function, items)

    def confine(self, key: str) -> str:
        if not is_within(key, self.within):
            raise OutsidePrefix(f"the key {key[:200]!r} is outside {self.url(self.within)}")
        return key

    def scan(self, prefix: str, after: str = "", page_size: int = 1000) -> Iterator[Entry]:
        """The objects whose keys sort after `after`, in order. A page is fetched when it is needed."""
        with self._explained("list", prefix):
            for item in self._list("Contents", "Key", prefix, after, MaxKeys=page_size):
                yield Entry(item["Key"], item["Size"], item["LastModified"], item.get("ETag", ""))

    def folders(self, prefix: str, after: str = "", page_size: int = 1000) -> Iterator[str]:
        """Like `scan`, for the folders directly under the prefix. Each is a whole path that ends with a slash."""
        with self._explained("list", prefix):
            for item in self._list("CommonPrefixes", "Prefix", prefix, after, MaxKeys=page_size, Delimiter="/"):
                yield item["Prefix"]

    def get(self, key: str, limit: int) -> bytes:
        version = self._versions([self.confine(key)])[key]
        # The body's own context is urllib3's bare stream, whose errors are not boto3's.
        with (
            self._explained("read", key),
            self._deadline(limit) as s3,
            closing(s3.get_object(Bucket=self.settings.bucket, Key=key, **version)["Body"]) as body,
        ):
            data = bytearray()
            while chunk := body.read(2**20):
                data += chunk
                if len(data) > limit:
                    raise BackupRefused(f"{self.url(key)} is larger than the {limit} bytes that it may have")
            return bytes(data)

    def first_bytes(self, key: str) -> bytes:
        link = Link(self.url(key), self.presign(key), self.settings.ca, self.download_proxy)
        return first_bytes(link, self.settings.timeout)

    def put(self, key: str, data: bytes | bytearray) -> None:
        with self._explained("write", key):
            self._call("put_object", Key=key, **_body(data), **self.settings.protection.arguments(self.clock.now()))

    def delete(self, key: str) -> Deletion:
        # One at a time, since DeleteObjects insists on a checksum header.
        with self._explained("delete", key):
            return "hidden" if self._call("delete_object", Key=key).get("DeleteMarker") else "gone"

    def presign(self, key: str) -> str:
        return self.presign_all([key])[key]

    def presign_all(self, keys: Iterable[str]) -> dict[str, str]:
        urls = {}
        for key, version in self._versions(list(map(self.confine, keys))).items():
            with self._explained("sign", key):
                arguments = {"Bucket": self.settings.bucket, "Key": key} | version
                urls[key] = signer(self.settings).generate_presigned_url("get_object", arguments, _URL_LIFETIME)
        return urls

    @contextmanager
    def upload(self, key: str) -> Iterator[Callable[[bytes], None]]:
        """Yields a write function. The object appears only if the block ends well; memory stays at a few parts."""
        buffer, parts, upload = bytearray(), list[dict[str, Any]](), dict[str, str]()
        flying: deque[Future[dict[str, Any]]] = deque()

        def send(number: int, data: bytearray) -> dict[str, Any]:
            reply = self._call("upload_part", PartNumber=number, **_body(data), **upload)
            return {"PartNumber": number, "ETag": reply["ETag"]}

        def launch() -> None:
            nonlocal buffer
            if not upload:
                created = self._call(
                    "create_multipart_upload", Key=key, **self.settings.protection.arguments(self.clock.now())
                )
                upload.update(Key=key, UploadId=created["UploadId"])
            if len(flying) == _PARTS_IN_FLIGHT:
                parts.append(flying.popleft().result())
            # Parts are of equal size, as some stores demand.
            part, buffer = buffer[:PART_SIZE], buffer[PART_SIZE:]
            flying.append(pool.submit(send, len(parts) + len(flying) + 1, part))

        def write(data: bytes) -> None:
            buffer.extend(data)
            while len(buffer) > PART_SIZE:
                launch()

        try:
            with self._explained("write", key), Pool(_PARTS_IN_FLIGHT) as pool:
                yield write
                if not upload:
                    self.put(key, buffer)
                    return
                launch()
                parts += [part.result() for part in flying]
                with self._deadline(grace=600) as s3:  # S3 may take minutes, and sends spaces meanwhile
                    s3.complete_multipart_upload(
                        Bucket=self.settings.bucket, MultipartUpload={"Parts": parts}, **upload
                    )
        except BaseException:
            if upload:
                Context().run(self._abort, upload)  # in a fresh context, which no cancellation reaches
            raise

    def _abort(self, upload: dict[str, str]) -> None:
        with suppress(BackupError), self._explained("abort", upload["Key"]), self._deadline(grace=_ABORT_SECONDS) as s3:
            s3.abort_multipart_upload(Bucket=self.settings.bucket, **upload)

    def abort_uploads(self, prefix: str, before: datetime) -> None:
        """Aborts the multipart uploads that a killed process left open."""
        try:
            # List the whole bucket's uploads, because MinIO takes a prefix for a whole key here.
            self._abort_uploads("", prefix, before)
        except BackupError:  # a policy may allow only the prefix
            self._abort_uploads(prefix, prefix, before)

    def _abort_uploads(self, listed: str, prefix: str, before: datetime) -> None:
        with self._explained("abort the uploads under", prefix):
            end, markers = time.monotonic() + LISTING_SECONDS, dict[str, str]()
            while time.monotonic() < end:
                page = self._call("list_multipart_uploads", Prefix=listed, **markers)
                for upload in page.get("Uploads", ()):
                    if upload["Initiated"] < before and upload["Key"].startswith(prefix) and time.monotonic() < end:
                        self._call("abort_multipart_upload", Key=upload["Key"], UploadId=upload["UploadId"])
                if not page.get("IsTruncated"):
                    return
                last, markers = markers, {name: page.get(f"Next{name}", "") for name in ("KeyMarker", "UploadIdMarker")}
                if markers == last:
                    break
            raise BackupError(f"cannot list the uploads under {self.url(prefix)} to their end")

    def frees_hidden(self, folder: str) -> bool:
        with self._explained("read the lifecycle rules of", ""):
            rules = self._call("get_bucket_lifecycle_configuration").get("Rules", ())
        return any(_frees(rule, folder) for rule in rules)

    def url(self, key: str) -> str:
        return f"s3://{self.settings.bucket}/{key}"

    def _call(self, operation: str, **arguments: Any) -> Any:
        if "Key" in arguments:
            self.confine(arguments["Key"])
        with self._deadline() as s3:
            return getattr(s3, operation)(Bucket=self.settings.bucket, **arguments)

    @contextmanager
    def _deadline(self, content: int = 0, grace: float = 0) -> Iterator[Any]:
        """Yields the client, for one call whose answer has at most `content` bytes of an object."""
        s3 = client(self.settings)
        with Deadline(grace or 2 * self.settings.timeout, content + MAX_ANSWER).applied():
            yield s3

    def _versions(self, keys: list[str]) -> dict[str, dict[str, str]]:
        """For each key, the arguments that choose which of its versions is read."""
        return {key: {} for key in keys}

    def _list(self, section: str, name: str, prefix: str, after: str, **arguments: Any) -> Iterator[Any]:
        last = ""
        for page in self._pages(_OBJECTS, prefix, after, **arguments):
            for item in page.get(section, ()):
                if item[name] <= last or not item[name].startswith(prefix):
                    raise self._out_of_order(prefix)
                if (last := item[name]) > after:
                    yield item

    def _pages(self, listing: Listing, prefix: str, after: str, **arguments: Any) -> Iterator[Any]:
        """Ends only where the listing does, or with an error: half a listing would pass for a whole one."""
        subject, tokens, spent = f"cannot list {self.url(prefix)}", set[int](), 0.0
        if after.startswith(prefix) and after:  # MinIO refuses a start outside the prefix
            arguments[listing.start] = after
        elif after > prefix:
            return
        while True:
            started = time.monotonic()
            page = self._call(listing.operation, Prefix=prefix, **arguments)
            if (spent := spent + time.monotonic() - started) > LISTING_SECONDS:  # the reader's own time is not counted
                raise BackupError(f"{subject} within {LISTING_SECONDS} s")
            token = {name: page[f"Next{name}"] for name in listing.markers if page.get(f"Next{name}")}
            if "IsTruncated" not in page or (page["IsTruncated"] and not token):
                raise BackupError(f"{subject}: the answer is not a complete S3 listing; check s3.endpoint")
            yield page
            if not page["IsTruncated"]:
                return
            if hash(str(token)) in tokens:
                raise BackupRefused(f"{subject}: the store repeats a page")
            tokens.add(hash(str(token)))
            arguments = {name: value for name, value in arguments.items() if name not in listing.markers} | token

    def _out_of_order(self, prefix: str) -> BackupRefused:
        return BackupRefused(f"cannot list {self.url(prefix)}: the store repeats keys, or does not list them in order")

    def _explained(self, verb: str, key: str) -> AbstractContextManager[None]:
        return explained(self.settings, f"cannot {verb} {self.url(key)}")


def _frees(rule: Any, root: str) -> bool:
    scope = rule.get("Filter") or {"Prefix": rule.get("Prefix", "")}
    covers = scope.keys() == {"Prefix"} and root.startswith(scope["Prefix"])
    expiry = rule.get("NoncurrentVersionExpiration")  # one that keeps some old versions keeps each object's only one
    return bool(covers and rule.get("Status") == "Enabled" and expiry and not expiry.get("NewerNoncurrentVersions"))


def _body(data: bytes | bytearray) -> dict[str, Any]:
    """Under Object Lock, AWS refuses an upload that has no checksum."""
    return {"Body": data, "ContentMD5": base64.b64encode(hashlib.md5(data, usedforsecurity=False).digest()).decode()}
