"""One S3 bucket, whoever makes it. Every failure leaves here as a sentence that names the setting to check."""

import re
import tempfile
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import datetime
from functools import cache, lru_cache
from typing import Any

import boto3
from botocore import exceptions
from botocore.config import Config
from botocore.parsers import ResponseParserError

from backup.errors import BackupError, Refusal

PART_SIZE = 8 * 2**20  # 10,000 parts make 78 GiB
_PARTS_IN_FLIGHT = 2
_URL_LIFETIME = 24 * 3600
_HINTS = {
    "NoSuchBucket": "check s3.bucket and s3.forcePathStyle",
    "InvalidAccessKeyId": "check s3.credentialsSecret",
    "SignatureDoesNotMatch": "check s3.credentialsSecret",
    "ExpiredToken": "renew the session token in s3.credentialsSecret",
    "AccessDenied": "check what the credentials may do, and s3.forcePathStyle",
    "AuthorizationHeaderMalformed": "check s3.region",
    "PermanentRedirect": "check s3.region and s3.forcePathStyle",
    "413": f"something on the way refuses requests of {PART_SIZE // 2**20} MiB",
}
_PASSING = {"RequestTimeout", "SlowDown", "NoSuchUpload", "IncompleteBody", "BadDigest", "OperationAborted"}
_session_lock = threading.Lock()


@dataclass(frozen=True)
class Settings:
    bucket: str
    endpoint: str = ""
    region: str = ""
    path_style: bool | None = None
    credentials: tuple[str, str, str] | None = field(default=None, repr=False)
    """Key ID, secret key and session token. None stands for the process's own cloud identity."""
    ca: str = field(default="", repr=False)
    timeout: float = 30


@dataclass(frozen=True, slots=True)
class Entry:
    key: str
    size: int
    modified: datetime
    etag: str = ""


class Store:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        endpoint = settings.endpoint.strip().rstrip("/")
        self.endpoint = endpoint if not endpoint or "://" in endpoint else f"https://{endpoint}"
        self._path_style = bool(endpoint) if settings.path_style is None else settings.path_style
        config = Config(
            signature_version="s3v4",
            s3={"addressing_style": "path" if self._path_style else "virtual"},
            connect_timeout=min(5, settings.timeout),
            read_timeout=settings.timeout,
            retries={"mode": "standard", "total_max_attempts": 3},
            # Many stores refuse the CRC32 headers that boto3 sends unasked; the manifest's SHA-256 does their job.
            request_checksum_calculation="when_required",
            response_checksum_validation="when_required",
        )
        names = ("aws_access_key_id", "aws_secret_access_key", "aws_session_token")
        options = {name: value or None for name, value in zip(names, settings.credentials or (), strict=False)}
        if settings.credentials and not all(settings.credentials[:2]):
            raise Refusal("the S3 credentials are empty")  # boto3 would fall back on the process's own
        if not re.fullmatch("[ -~]*", "".join(settings.credentials or ())):
            raise Refusal("the S3 credentials have a character that HTTP cannot carry")
        if settings.ca:
            self._ca_file = tempfile.NamedTemporaryFile("w", suffix=".crt")  # noqa: SIM115 (it lives as long as this)
            self._ca_file.write(settings.ca)
            self._ca_file.flush()
            options["verify"] = self._ca_file.name
        with _session_lock, self._explained("connect to"):
            region = settings.region.strip() or (None if settings.credentials is None else "us-east-1")
            self._s3 = _session().client("s3", region, endpoint_url=self.endpoint or None, config=config, **options)

    def entries(self, prefix: str) -> list[Entry]:
        """Everything under the prefix, or an error: half a listing would pass for a whole one."""
        with self._explained("list", prefix):
            found = []
            for page in self._pages("list_objects_v2", prefix):
                if "IsTruncated" not in page or (page["IsTruncated"] and not page.get("NextContinuationToken")):
                    raise BackupError(f"cannot list {self.url(prefix)}: the answer is not a complete S3 listing")
                items = page.get("Contents", ())
                found += [Entry(item["Key"], item["Size"], item["LastModified"], item["ETag"]) for item in items]
            return found

    def get(self, key: str, limit: int) -> bytes:
        with self._explained("read", key), self._call("get_object", Key=key)["Body"] as body:
            data = bytearray()
            while chunk := body.read(2**20):
                data += chunk
                if len(data) > limit:
                    raise Refusal(f"{self.url(key)} is larger than the {limit} bytes that it may have")
            return bytes(data)

    def put(self, key: str, data: bytes) -> None:
        with self._explained("write", key):
            self._call("put_object", Key=key, Body=data)

    def delete(self, key: str) -> None:
        # One at a time, since DeleteObjects insists on a checksum header.
        with self._explained("delete", key):
            self._call("delete_object", Key=key)

    def presign(self, key: str) -> str:
        with self._explained("sign", key):
            arguments = {"Bucket": self.settings.bucket, "Key": key}
            return str(self._s3.generate_presigned_url("get_object", arguments, _URL_LIFETIME))

    @contextmanager
    def upload(self, key: str) -> Iterator[Callable[[bytes], None]]:
        """Yields a write function. The object appears only if the block ends well; memory stays at a few parts."""
        buffer, parts, upload = bytearray(), list[dict[str, Any]](), dict[str, str]()
        flying: deque[Future[dict[str, Any]]] = deque()

        def send(number: int, data: bytearray) -> dict[str, Any]:
            reply = self._call("upload_part", PartNumber=number, Body=data, **upload)
            return {"PartNumber": number, "ETag": reply["ETag"]}

        def launch() -> None:
            nonlocal buffer
            if not upload:
                upload.update(Key=key, UploadId=self._call("create_multipart_upload", Key=key)["UploadId"])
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
            with self._explained("write", key), ThreadPoolExecutor(_PARTS_IN_FLIGHT) as pool:
                yield write
                if not upload:
                    self._call("put_object", Key=key, Body=buffer)
                    return
                launch()
                parts += [part.result() for part in flying]
                self._call("complete_multipart_upload", MultipartUpload={"Parts": parts}, **upload)
        except BaseException:
            if upload:
                with suppress(BackupError), self._explained("abort", key):
                    self._call("abort_multipart_upload", **upload)
            raise

    def abort_uploads(self, prefix: str, before: datetime) -> None:
        """Clear away what a killed process left open."""
        with self._explained("abort the uploads under", prefix):
            # The whole bucket's, because MinIO takes a prefix for a whole key here.
            for page in self._pages("list_multipart_uploads", ""):
                for upload in page.get("Uploads", ()):
                    if upload["Initiated"] < before and upload["Key"].startswith(prefix):
                        self._call("abort_multipart_upload", Key=upload["Key"], UploadId=upload["UploadId"])

    def url(self, key: str) -> str:
        return f"s3://{self.settings.bucket}/{key}"

    def _call(self, operation: str, **arguments: Any) -> Any:
        return getattr(self._s3, operation)(Bucket=self.settings.bucket, **arguments)

    def _pages(self, operation: str, prefix: str) -> Any:
        return self._s3.get_paginator(operation).paginate(Bucket=self.settings.bucket, Prefix=prefix)

    @contextmanager
    def _explained(self, verb: str, key: str = "") -> Iterator[None]:
        subject = f"cannot {verb} {self.url(key)}"
        try:
            yield
        except exceptions.ClientError as error:
            status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 500)
            code = str(error.response.get("Error", {}).get("Code") or status)[:64]
            hint = _HINTS.get(code) or _HINTS.get(str(status))
            if not hint and status in (400, 403, 404, 405) and code != "NoSuchKey":
                hint = "check s3.endpoint, s3.forcePathStyle and the credentials"
            kind = BackupError if status >= 500 or status in (408, 429) or code in _PASSING else Refusal
            raise kind(f"{subject}: S3 answers {status} {code}" + (f"; {hint}" if hint else "")) from None
        except exceptions.SSLError as error:
            found = re.search(r"\[(?:SSL: )?(\w+)\]", str(error))
            raise BackupError(
                f"{subject}: TLS fails{f' ({found[1]})' if found else ''}; "
                "check s3.caSecret and the scheme of s3.endpoint"
            ) from None
        except (exceptions.ConnectionError, exceptions.HTTPClientError) as error:
            hint = "s3.endpoint" + ("" if self._path_style else " and s3.forcePathStyle")
            where = self.endpoint or "AWS"
            raise BackupError(f"{subject}: no answer from {where} ({type(error).__name__}); check {hint}") from None
        except (exceptions.ParamValidationError, exceptions.InvalidRegionError, ValueError) as error:
            raise Refusal(f"{subject}: {' '.join(str(error).split())[:200]}") from None
        except (exceptions.BotoCoreError, ResponseParserError) as error:
            raise BackupError(f"{subject}: {str(error).splitlines()[0][:200]}") from None


@lru_cache(maxsize=64)
def open_store(settings: Settings) -> Store:
    """Clusters with the same settings share one client and its connections."""
    return Store(settings)


@cache
def _session() -> Any:
    return boto3.Session()
