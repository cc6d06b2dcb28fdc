"""boto3, set up for any maker's S3. Its failures leave here as a sentence that names the setting to check.

Most of it is imported late, so an operator without backups does not pay for it in memory.
"""

import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, lru_cache
from typing import Any
from urllib.parse import urlsplit
from weakref import WeakValueDictionary

from botocore import exceptions

from backup.errors import BackupError, BackupRefused, is_transient, s3_answer
from backup.store.deadline import Deadline, DeadlineExceeded
from backup.store.settings import Settings, ambient_endpoint
from backup.store.trust import ca_file
from common.proxy import proxy_for

MAX_ANSWER = 4 * 2**20  # a page of 1,000 of the longest keys, escaped
_CLIENTS, _IDLE_CONNECTIONS = 64, 32  # for a namespace, and for a client
_HINTS = {
    "NoSuchBucket": "check s3.bucket, also its letter case, and s3.forcePathStyle",
    "InvalidBucketName": "check s3.bucket, also its letter case",
    "InvalidAccessKeyId": "check s3.credentialsSecret",
    "SignatureDoesNotMatch": "check s3.credentialsSecret",
    "ExpiredToken": "renew the session token in s3.credentialsSecret",
    "AccessDenied": "check the credentials' permissions, s3.forcePathStyle, and whether a policy demands "
    "s3.serverSideEncryption",
    "AuthorizationHeaderMalformed": "check s3.region",
    "PermanentRedirect": "check s3.region and s3.forcePathStyle",
    "413": "a proxy before the store refuses large requests; raise its limit",
}
# Stores use general codes for these, so only the message tells. The first that matches counts.
_TOPICS = {
    r"kms": "check s3.serverSideEncryption, s3.kmsKeyID and the permissions for that key",
    r"encryption": "check s3.serverSideEncryption",
    r"object.?lock|retention|retain": "check s3.objectLock, and that the bucket has Object Lock enabled",
}
_TRANSIENT_CODES = {"RequestTimeout", "SlowDown", "NoSuchUpload", "IncompleteBody", "BadDigest", "OperationAborted"}
_DEFAULT_PORTS = {"http": 80, "https": 443}
_session_lock = threading.Lock()
_in_use = WeakValueDictionary[Settings, Any]()


def proxy_of(settings: Settings) -> str:
    """The one that the environment gives for this store."""
    region = settings.region or (not settings.credentials and _session().region_name) or "us-east-1"
    return proxy_for(settings.url or ambient_endpoint() or f"https://s3.{region}.amazonaws.com")


def client(settings: Settings) -> Any:
    return _clients_of(settings.tenant)(_shared_client, settings)


def signer(settings: Settings) -> Any:
    """A client for the bucket's real region. boto3 follows a redirect to it, but a presigned URL cannot."""
    return _clients_of(settings.tenant)(_new_signer, settings)


@lru_cache(maxsize=4096)
def _clients_of(tenant: str) -> Callable[[Callable[[Settings], Any], Settings], Any]:
    """A cache for each namespace, so that none can push out another's clients."""
    return lru_cache(_CLIENTS)(lambda make, settings: make(settings))


def _shared_client(settings: Settings) -> Any:
    """Clusters with the same settings share one client and its connections."""
    return _in_use.get(settings) or _in_use.setdefault(settings, _new_client(settings))


def _new_client(settings: Settings) -> Any:
    from botocore.config import Config

    from backup.store.s3.connections import pace

    if settings.credentials and not all(settings.credentials[:2]):
        raise BackupRefused("the S3 credentials are empty")  # boto3 would fall back on the process's own
    if not re.fullmatch("[ -~]*", "".join(settings.credentials or ())):
        raise BackupRefused("the S3 credentials have a character that HTTP cannot carry")
    config = Config(
        signature_version="s3v4",
        s3={"addressing_style": "path" if settings.bucket_in_path else "virtual"},
        connect_timeout=min(5, settings.timeout),
        read_timeout=settings.timeout,
        max_pool_connections=_IDLE_CONNECTIONS,
        retries={"mode": "standard", "total_max_attempts": 3},
        proxies=dict.fromkeys(("http", "https"), proxy_of(settings)) if proxy_of(settings) else {},
        # Many stores refuse the CRC32 headers that boto3 sends unasked. All of them take Content-MD5.
        request_checksum_calculation="when_required",
        response_checksum_validation="when_required",
    )
    names = ("aws_access_key_id", "aws_secret_access_key", "aws_session_token")
    options = {name: value or None for name, value in zip(names, settings.credentials or (), strict=False)}
    region = settings.region.strip() or ("us-east-1" if settings.credentials else None)
    if trusted := ca_file(settings.ca) if settings.ca else None:
        options["verify"] = trusted.name
    with _session_lock:
        s3 = _session().client("s3", region, endpoint_url=settings.url or None, config=config, **options)
    pace(s3)
    s3.meta.events.register("before-sign.s3", _spell_host_as_signed)
    s3.ca_file = trusted  # boto3 takes a CA only by path, so the file must live as long as the client
    return s3


def _spell_host_as_signed(request: Any, **_: Any) -> None:
    """A signature covers the host in lower case and without a default port, but clients send what the URL has.

    Every call and every presigned URL passes here, wherever its endpoint came from.
    """
    url = urlsplit(request.url)
    host = (url.hostname or "").removesuffix(".")  # urllib3 sends no final dot, and no certificate has one
    if ":" in host:
        host = f"[{host}]"
    if url.port not in (None, _DEFAULT_PORTS.get(url.scheme)):
        host = f"{host}:{url.port}"
    request.url = url._replace(netloc=host).geturl()


def _new_signer(settings: Settings) -> Any:
    # Use the region that a real call ends up with. The one that a non-AWS store reports may not work for signing.
    probe, logins = _new_client(settings), []
    probe.meta.events.register("before-send.s3", lambda request, **_: logins.append(request.headers["Authorization"]))
    try:
        with Deadline(2 * settings.timeout, MAX_ANSWER).applied():
            probe.head_bucket(Bucket=settings.bucket)
    except exceptions.ClientError as error:  # a denial comes after the redirect, so the region is known anyway
        status = error.response["ResponseMetadata"]["HTTPStatusCode"]
        if is_transient(status) and status != 501:  # a store may lack this call
            raise
    finally:
        probe.close()
    return client(replace(settings, region=re.findall(r"/([^/]+)/s3[^/]*/aws4_request", str(logins[-1]))[0]))


@cache
def _session() -> Any:
    import boto3

    return boto3.Session()


@contextmanager
def explained(settings: Settings, subject: str) -> Iterator[None]:
    from botocore.parsers import ResponseParserError

    try:
        yield
    except DeadlineExceeded as error:
        raise BackupError(f"{subject}: {error}") from None
    except exceptions.ClientError as error:
        status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 500)
        code = str(error.response.get("Error", {}).get("Code") or status)[:64]
        said = str(error.response.get("Error", {}).get("Message") or "")
        topics = (hint for topic, hint in _TOPICS.items() if re.search(topic, f"{code} {said}", re.IGNORECASE))
        hint = next(topics, None) or _HINTS.get(code) or _HINTS.get(str(status))
        is_listing = error.operation_name.startswith("List")
        if not hint and status in (400, 403, 404, 405) and (code != "NoSuchKey" or is_listing):
            hint = "check s3.endpoint, which must not name the bucket, s3.forcePathStyle and the credentials"
        kind = BackupError if is_transient(status) or code in _TRANSIENT_CODES else BackupRefused
        message = f"{subject}: {s3_answer(status, code, said)}" + (f"; {hint}" if hint else "")
        raise kind(message, code, error.operation_name) from None
    except exceptions.SSLError as error:
        found = re.search(r"\[(?:SSL: )?(\w+)\]", str(error))
        cause = f"TLS fails ({found[1]})" if found else "TLS fails"
        raise BackupError(f"{subject}: {cause}; check s3.caSecret and the scheme of s3.endpoint") from None
    except (exceptions.ConnectionError, exceptions.HTTPClientError) as error:
        hint = "s3.endpoint" + ("" if settings.bucket_in_path else " and s3.forcePathStyle")
        where = (settings.url or "AWS") + " through the proxy" * bool(proxy_of(settings))
        raise BackupError(f"{subject}: no answer from {where} ({type(error).__name__}); check {hint}") from None
    except (exceptions.ParamValidationError, exceptions.InvalidRegionError, ValueError) as error:
        raise BackupRefused(f"{subject}: {' '.join(str(error).split())[:200]}") from None
    except KeyError as error:
        raise BackupError(f"{subject}: the store's answer has no {error}") from None
    except (exceptions.BotoCoreError, ResponseParserError) as error:
        raise BackupError(f"{subject}: {str(error).splitlines()[0][:200]}") from None
