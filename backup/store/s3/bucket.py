"""The Store port, for an S3 bucket."""

import base64
import hashlib
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from contextvars import Context
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, NamedTuple, Self

from backup.errors import BackupError, BackupRefused, OutsidePrefix
from backup.store.paths import is_within
from backup.store.port import Deletion, Entry, Item, Link, T
from backup.store.s3.client import client, proxy_of, signer
from backup.store.s3.downloads import first_bytes
from backup.store.s3.errors import failing_as
from backup.store.s3.transport import call, translated
from backup.store.settings import Settings
from backup.store.threads import Pool, in_thread, side_by_side
from common.ports import Clock
from common.system import CLOCK

PART_SIZE = 8 * 2**20  # 10,000 parts make 78 GiB
LISTING_SECONDS = 180
_PARTS_IN_FLIGHT = 2
_ABORT_SECONDS = 5
_COMPLETE_SECONDS = 600  # S3 may take minutes, and sends spaces meanwhile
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
        """Pods go past a proxy that needs TLS, as docs/operator-reference.md says."""
        proxy = proxy_of(self.settings)
        return proxy if proxy.startswith("http://") else ""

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
        with self._explained("list", prefix):
            for item in self._list("Contents", "Key", prefix, after, MaxKeys=page_size):
                yield Entry(item["Key"], item["Size"], item["LastModified"], item.get("ETag", ""))

    def folders(self, prefix: str, page_size: int = 1000) -> Iterator[str]:
        with self._explained("list", prefix):
            for item in self._list("CommonPrefixes", "Prefix", prefix, "", MaxKeys=page_size, Delimiter="/"):
                yield item["Prefix"]

    def get(self, key: str, limit: int) -> bytes:
        return self._get(key, limit)

    def get_range(self, key: str, start: int, size: int) -> bytes:
        return self._get(key, size, Range=f"bytes={start}-{start + size - 1}")

    def _get(self, key: str, limit: int, **arguments: Any) -> bytes:
        version = self._versions([self.confine(key)])[key]
        with self._explained("read", key):
            data: bytes = self._call("get_object", limit=limit, Key=key, **version, **arguments)["Body"].read()
        return data

    def first_bytes(self, key: str) -> bytes:
        link = Link(self.url(key), self.presign(key), self.settings.ca, self.download_proxy)
        return first_bytes(link, self.settings.timeout)

    def put(self, key: str, data: bytes | bytearray) -> None:
        with self._explained("write", key):
            self._call("put_object", Key=key, **_body(data), **self._protection())

    def delete(self, key: str) -> Deletion:
        # One at a time, since DeleteObjects insists on a checksum header.
        try:
            with self._explained("delete", key):
                return "hidden" if self._call("delete_object", Key=key).get("DeleteMarker") else "gone"
        except BackupRefused as error:
            if error.code != "NoSuchKey":  # which Google Cloud Storage answers to a repeated delete
                raise
            return "gone"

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
        """Memory stays at a few parts."""
        buffer = bytearray()
        upload: dict[str, Any] = {}
        parts: list[Future[dict[str, Any]]] = []

        def send(number: int, data: bytearray) -> dict[str, Any]:
            with self._explained("write", key):
                reply = self._call("upload_part", PartNumber=number, **_body(data), **upload)
                return {"PartNumber": number, "ETag": reply["ETag"]}

        def launch() -> None:
            nonlocal buffer
            if not upload:
                with self._explained("write", key):
                    created = self._call("create_multipart_upload", Key=key, **self._protection())
                    upload.update(Key=key, UploadId=created["UploadId"])
            if len(parts) >= _PARTS_IN_FLIGHT:
                parts[-_PARTS_IN_FLIGHT].result()
            # Parts are of equal size, as some stores demand.
            part, buffer = buffer[:PART_SIZE], buffer[PART_SIZE:]
            parts.append(pool.submit(send, len(parts) + 1, part))

        def write(data: bytes) -> None:
            buffer.extend(data)
            while len(buffer) > PART_SIZE:
                launch()

        try:
            with Pool(_PARTS_IN_FLIGHT) as pool:
                yield write
                if not upload:
                    self.put(key, buffer)
                    return
                launch()
                sent = {"Parts": [part.result() for part in parts]}
            with self._explained("write", key):
                self._call("complete_multipart_upload", grace=_COMPLETE_SECONDS, MultipartUpload=sent, **upload)
        except BaseException:
            if upload:
                Context().run(self._abort, upload)  # in a fresh context, which no cancellation reaches
            raise

    def _abort(self, upload: dict[str, Any]) -> None:
        with suppress(BackupError), self._explained("abort", upload["Key"]):
            self._call("abort_multipart_upload", grace=_ABORT_SECONDS, **upload)

    def abort_uploads(self, prefix: str, before: datetime) -> None:
        try:
            # List the whole bucket's uploads, because MinIO takes a prefix for a whole key here.
            self._abort_uploads("", prefix, before)
        except BackupError:  # a policy may allow only the prefix
            self._abort_uploads(prefix, prefix, before)

    def _abort_uploads(self, listed: str, prefix: str, before: datetime) -> None:
        with self._explained("abort the uploads under", prefix):
            end = self.clock.monotonic() + LISTING_SECONDS
            markers: dict[str, Any] = {}
            while self.clock.monotonic() < end:
                page = self._call("list_multipart_uploads", Prefix=listed, **markers)
                for upload in page.get("Uploads", ()):
                    began = upload.get("Initiated", before)  # SeaweedFS does not tell, so it may be under way
                    abandoned = began < before and upload["Key"].startswith(prefix)
                    if abandoned and self.clock.monotonic() < end:
                        self._call("abort_multipart_upload", Key=upload["Key"], UploadId=upload["UploadId"])
                if not page.get("IsTruncated"):
                    return
                last = markers
                markers = {name: page.get(f"Next{name}", "") for name in ("KeyMarker", "UploadIdMarker")}
                if markers == last:
                    break
            raise BackupError("their listing does not end")

    def frees_hidden(self, folder: str) -> bool:
        with suppress(BackupError), translated():
            rules = self._call("get_bucket_lifecycle_configuration").get("Rules", ())
            return any(_frees(rule, folder) for rule in rules)
        return False

    def url(self, key: str) -> str:
        return f"s3://{self.settings.bucket}/{key}"

    def _call(self, operation: str, grace: float = 0, limit: int | None = None, **arguments: Any) -> Any:
        if "Key" in arguments:
            self.confine(arguments["Key"])
        arguments["Bucket"] = self.settings.bucket
        return call(client(self.settings), operation, arguments, grace or 2 * self.settings.timeout, limit)

    @contextmanager
    def _explained(self, verb: str, key: str) -> Iterator[None]:
        with failing_as(f"cannot {verb} {self.url(key)}"), translated():
            yield

    def _protection(self) -> dict[str, Any]:
        """The arguments of PutObject and CreateMultipartUpload. S3 refuses them in any other call."""
        protection = self.settings.protection
        arguments = {
            "ServerSideEncryption": protection.encryption,
            "SSEKMSKeyId": protection.kms_key,
            "ObjectLockMode": protection.lock and protection.lock.mode,
            "ObjectLockRetainUntilDate": protection.locked_until(self.clock.now()),
        }
        return {name: value for name, value in arguments.items() if value}

    def _versions(self, keys: list[str]) -> dict[str, dict[str, Any]]:
        """For each key, the arguments that choose which of its versions is read."""
        return {key: {} for key in keys}

    def _list(self, section: str, name: str, prefix: str, after: str, **arguments: Any) -> Iterator[Any]:
        last = ""
        for page in self._pages(_OBJECTS, prefix, after, **arguments):
            for item in page.get(section, ()):
                check_order(last, item[name], prefix)
                last = item[name]
                if last > after:
                    yield item

    def _pages(self, listing: Listing, prefix: str, after: str, **arguments: Any) -> Iterator[Any]:
        """Ends only where the listing does, or with an error: half a listing would pass for a whole one."""
        if after.startswith(prefix) and after:  # MinIO refuses a start outside the prefix
            arguments[listing.start] = after
        elif after > prefix:
            return
        tokens = set[int]()
        spent = 0.0  # the reader's own time is not counted
        while True:
            started = self.clock.monotonic()
            page = self._call(listing.operation, Prefix=prefix, **arguments)
            spent += self.clock.monotonic() - started
            if spent > LISTING_SECONDS:
                raise BackupError(f"the listing does not end within {LISTING_SECONDS} s")
            token = {name: page[f"Next{name}"] for name in listing.markers if page.get(f"Next{name}")}
            if "IsTruncated" not in page or (page["IsTruncated"] and not token):
                raise BackupError("the answer is not a complete S3 listing; check s3.endpoint")
            yield page
            if not page["IsTruncated"]:
                return
            if hash(str(token)) in tokens:
                raise BackupRefused("the store repeats a page")
            tokens.add(hash(str(token)))
            arguments = {name: value for name, value in arguments.items() if name not in listing.markers} | token


def check_order(last: str, key: str, prefix: str) -> None:
    if key <= last or not key.startswith(prefix):
        raise BackupRefused("the store repeats keys, or does not list them in order")


def _frees(rule: Any, root: str) -> bool:
    scope = rule.get("Filter") or {"Prefix": rule.get("Prefix", "")}
    covers = scope.keys() == {"Prefix"} and root.startswith(scope["Prefix"])
    expiry = rule.get("NoncurrentVersionExpiration")  # one that keeps some old versions keeps each object's only one
    return bool(covers and rule.get("Status") == "Enabled" and expiry and not expiry.get("NewerNoncurrentVersions"))


def _body(data: bytes | bytearray) -> dict[str, Any]:
    """Under Object Lock, AWS refuses an upload that has no checksum."""
    return {"Body": data, "ContentMD5": base64.b64encode(hashlib.md5(data, usedforsecurity=False).digest()).decode()}
