"""Fetches presigned URLs. A signature is a credential, so messages name the key and never the URL."""

import re
import shutil
import ssl
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, lru_cache
from html import unescape
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from pathlib import Path
from typing import Any
from urllib.error import HTTPError, URLError
from urllib.request import (
    HTTPDefaultErrorHandler,
    HTTPErrorProcessor,
    HTTPHandler,
    HTTPRedirectHandler,
    HTTPSHandler,
    OpenerDirector,
    ProxyHandler,
    Request,
    UnknownHandler,
    getproxies,
)

from backup.errors import BackupError, BackupRefused, is_transient, s3_answer
from backup.store.deadline import Deadline, DeadlineExceeded, PacedConnection
from backup.store.port import FIRST_BYTES, Item, Link, T
from backup.store.threads import side_by_side
from backup.store.trust import ca_file
from common.proxy import proxy_for

_PAUSES = (0.5, 2, 5)
_TIMEOUT = 30
CHUNK = 2**20


class HttpDownloads:
    def fetch(self, link: Link, target: Path, limit: int) -> None:
        for pause in _PAUSES:
            try:
                return self._once(link, target, limit)
            except BackupRefused:
                raise
            except BackupError:
                time.sleep(pause)
        return self._once(link, target, limit)

    def each(self, function: Callable[[Item], T], items: Iterable[Item]) -> list[T]:
        return side_by_side(function, items)

    def _once(self, link: Link, target: Path, limit: int) -> None:
        # A Pod that was given a proxy of its own decides for itself.
        proxy = proxy_for(link.url) if getproxies().keys() & {"http", "https"} else link.proxy
        subject = f"cannot download {link.key}"
        opener = _opener(link.ca, proxy, target.parent)
        with (
            target.open("wb") as file,
            _exchange(subject, link.url, _TIMEOUT, limit),
            opener.open(link.url, timeout=_TIMEOUT) as reply,
        ):
            try:
                while (reply.length or 0) + file.tell() <= limit and (chunk := reply.read(CHUNK)):
                    file.write(chunk)
            except OSError:
                if shutil.disk_usage(target.parent).free < CHUNK:
                    raise BackupRefused(f"{subject}: no space is left in {target.parent}") from None
                raise
            if (reply.length or 0) + file.tell() > limit:
                raise BackupRefused(f"{subject}: it is larger than the {limit} bytes that it may have")
            if reply.length:
                raise BackupError(f"{subject}: the connection was cut")


DOWNLOADS = HttpDownloads()


def first_bytes(link: Link, timeout: float) -> bytes:
    subject = f"a restore could not download {link.key}"
    # The S3 client needs the temporary directory for the same CA, so that one is writable.
    opener = _opener(link.ca, link.proxy, None)
    request = Request(link.url, headers={"Range": f"bytes=0-{FIRST_BYTES - 1}"})
    with _exchange(subject, link.url, timeout, FIRST_BYTES):
        try:
            with opener.open(request, timeout=timeout) as reply:
                start: bytes = reply.read(FIRST_BYTES)  # a store may ignore the range
                if len(start) < FIRST_BYTES and reply.length:
                    raise BackupError(f"{subject}: the connection was cut")
        except HTTPError as error:
            if error.code != HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
                raise
            error.close()
            start = b""  # only an empty object lacks its first byte
    return start


@contextmanager
def _exchange(subject: str, url: str, timeout: float, limit: int) -> Iterator[None]:
    """Puts one request under a deadline, and turns each way in which it fails into a BackupError."""
    try:
        with Deadline(2 * timeout, 2 * limit + 4 * CHUNK).applied():  # the rest is for headers and chunks
            try:
                yield
            except HTTPError as error:
                raise _refusal(subject, url, error) from None
    except DeadlineExceeded as error:
        raise BackupError(f"{subject}: {error}") from None
    except HTTPException as error:
        raise BackupError(f"{subject}: {type(error).__name__}") from None
    except OSError as error:
        cause = error.reason if isinstance(error, URLError) else error
        hint = "; check s3.caSecret and the scheme of s3.endpoint" if isinstance(cause, ssl.SSLError) else ""
        raise BackupError(f"{subject}: {cause}{hint}") from None
    except ValueError:  # its text may quote the URL
        raise BackupRefused(f"{subject}: its address, or one that the store redirects to, is malformed") from None


def _refusal(subject: str, url: str, error: HTTPError) -> BackupError:
    body = ""
    with error, suppress(OSError, HTTPException):  # the status says enough
        body = error.read(4096).decode(errors="replace")
    code = re.search(r"<Code>([\w.]{1,64})<", body)
    said = re.search(r"<Message>([^<]*)", body)
    answer = s3_answer(error.code, code[1] if code else "", unescape(said[1]) if said else "")
    # The operator signs an expired URL again. MinIO forgets temporary keys once they have expired.
    forgotten = "security-token=" in url.lower() and "InvalidAccessKeyId" in body
    if is_transient(error.code) or "expired" in body.lower() or forgotten:
        return BackupError(f"{subject}: {answer}")
    if error.code == HTTPStatus.FORBIDDEN:
        answer += "; the store, and any proxy before it, must let these keys read with a presigned URL"
    return BackupRefused(f"{subject}: {answer}")


class _Http(PacedConnection, HTTPConnection):
    pass


class _Https(PacedConnection, HTTPSConnection):
    pass


class _Handler(HTTPHandler, HTTPSHandler):
    def __init__(self, context: ssl.SSLContext) -> None:
        super().__init__(context=context)  # since Python 3.12 it would otherwise load the system's CAs
        self._tls = context

    def http_open(self, request: Request) -> Any:
        return self.do_open(_Http, request)

    def https_open(self, request: Request) -> Any:
        return self.do_open(_Https, request, context=self._tls)


def _opener(ca: str, proxy: str, writable: Path | None) -> OpenerDirector:
    """It speaks only HTTP. urllib's usual one would follow a redirect to FTP, where no deadline applies."""
    opener = OpenerDirector()
    for handler in (
        ProxyHandler(dict.fromkeys(("http", "https"), proxy) if proxy else {}),
        _Handler(_private_trust(ca, writable) if ca else _system_trust()),
        HTTPErrorProcessor(),
        HTTPRedirectHandler(),
        HTTPDefaultErrorHandler(),
        UnknownHandler(),
    ):
        opener.add_handler(handler)
    return opener


@cache
def _system_trust() -> ssl.SSLContext:
    """Loading the system's CAs takes longer than a request."""
    return ssl.create_default_context()


@lru_cache(maxsize=1)
def _private_trust(ca: str, writable: Path | None) -> ssl.SSLContext:
    """A restore uses one for thousands of segments. More would keep the bundles of tenants alive."""
    with ca_file(ca, writable) as trusted:
        return ssl.create_default_context(cafile=trusted.name)
