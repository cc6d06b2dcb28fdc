"""boto3, set up for any maker's S3.

Most of it is imported late, so an operator without backups does not pay for it in memory.
"""

import os
import re
import ssl
import threading
from collections.abc import Callable
from dataclasses import replace
from functools import cache, lru_cache, partial
from typing import Any
from urllib.parse import urlsplit
from weakref import WeakValueDictionary

from botocore import exceptions

from backup.errors import BackupRefused
from backup.store.http import Route
from backup.store.s3.errors import is_transient
from backup.store.s3.transport import call, send
from backup.store.settings import Settings, ambient_endpoint
from backup.store.trust import context_for, trust
from common.proxy import proxy_for

_CLIENTS = 64  # for a namespace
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
    """Clusters with the same settings share one client."""
    return _in_use.get(settings) or _in_use.setdefault(settings, _new_client(settings))


def _new_client(settings: Settings) -> Any:
    from botocore.config import Config

    if settings.credentials and not all(settings.credentials[:2]):
        raise BackupRefused("the S3 credentials are empty")  # boto3 would fall back on the process's own
    if not re.fullmatch("[ -~]*", "".join(settings.credentials or ())):
        raise BackupRefused("the S3 credentials have a character that HTTP cannot carry")
    config = Config(
        signature_version="s3v4",
        s3={"addressing_style": "path" if settings.bucket_in_path else "virtual"},
        retries={"mode": "standard", "total_max_attempts": 3},
        # Many stores refuse the CRC32 headers that boto3 sends unasked. All of them take Content-MD5.
        request_checksum_calculation="when_required",
        response_checksum_validation="when_required",
    )
    names = ("aws_access_key_id", "aws_secret_access_key", "aws_session_token")
    options = {name: value or None for name, value in zip(names, settings.credentials or (), strict=False)}
    region = settings.region.strip() or ("us-east-1" if settings.credentials else None)
    route = Route(_trust(settings), proxy_of(settings), settings.timeout)
    with _session_lock:
        s3 = _session().client("s3", region, endpoint_url=settings.url or None, config=config, **options)
    s3.meta.events.register("before-send.s3", partial(send, route))
    s3.meta.events.register("before-sign.s3", _spell_host_as_signed)
    return s3


def _trust(settings: Settings) -> ssl.SSLContext:
    """boto3's own variables count for its calls, as they do in any other program."""
    bundle = os.environ.get("AWS_CA_BUNDLE") or os.environ.get("REQUESTS_CA_BUNDLE")
    if settings.ca or not bundle:
        return trust(settings.ca)
    try:
        return context_for(bundle)
    except OSError as error:
        raise BackupRefused(f"cannot load the CA bundle {bundle}: {error.strerror}") from None


def _spell_host_as_signed(request: Any, **_: Any) -> None:
    """A signature covers the host in lower case and without a default port, but clients send what the URL has.

    Every call and every presigned URL passes here, wherever its endpoint came from.
    """
    url = urlsplit(request.url)
    host = (url.hostname or "").removesuffix(".")  # aiohttp sends no final dot, and no certificate has one
    if ":" in host:
        host = f"[{host}]"
    if url.port not in (None, _DEFAULT_PORTS.get(url.scheme)):
        host = f"{host}:{url.port}"
    request.url = url._replace(netloc=host).geturl()


def _new_signer(settings: Settings) -> Any:
    # Use the region that a real call ends up with. The one that a non-AWS store reports may not work for signing.
    logins = []
    probe = _new_client(settings)
    probe.meta.events.register("before-send.s3", lambda request, **_: logins.append(request.headers["Authorization"]))
    try:
        call(probe, "head_bucket", {"Bucket": settings.bucket}, 2 * settings.timeout)
    except exceptions.ClientError as error:  # a denial comes after the redirect, so the region is known anyway
        status = error.response["ResponseMetadata"]["HTTPStatusCode"]
        if is_transient(status) and status != 501:  # a store may lack this call
            raise
    return client(replace(settings, region=re.findall(r"/([^/]+)/s3[^/]*/aws4_request", str(logins[-1]))[0]))


@cache
def _session() -> Any:
    import boto3

    return boto3.Session()
