"""Reads presigned URLs. It needs no keys, and no boto3."""

import errno
import re
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from html import unescape
from http import HTTPStatus
from pathlib import Path
from urllib.request import getproxies

from backup.errors import BackupError, BackupRefused
from backup.store.azure import errors as azure
from backup.store.deadline import Deadline
from backup.store.http import Answer, Request, Route, exchange
from backup.store.port import FIRST_BYTES, Item, Link, T
from backup.store.s3.errors import failing_as, presigned_refusal
from backup.store.threads import side_by_side
from backup.store.trust import trust
from common.proxy import proxy_for

_PAUSES = (0.5, 2, 5)
_TIMEOUT = 30


class HttpDownloads:
    def fetch(self, link: Link, target: Path, limit: int) -> None:
        with failing_as(f"cannot download {link.key}"):
            for pause in _PAUSES:
                try:
                    return _fetch_once(link, target, limit)
                except BackupRefused:
                    raise
                except BackupError:
                    time.sleep(pause)
            return _fetch_once(link, target, limit)

    def each(self, function: Callable[[Item], T], items: Iterable[Item]) -> list[T]:
        return side_by_side(function, items)


DOWNLOADS = HttpDownloads()


def first_bytes(link: Link, timeout: float) -> bytes:
    headers = {"Range": f"bytes=0-{FIRST_BYTES - 1}"}  # a store may ignore it
    request = Request("GET", link.url, headers, limit=FIRST_BYTES, truncate=True, follow_redirects=True)
    with failing_as(f"a restore could not download {link.key}"):
        answer = exchange(request, Route(trust(link.ca), link.proxy, timeout, _section(link)), Deadline(2 * timeout))
        if answer.status == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            return b""  # only an empty object lacks its first byte
        _check(answer, link)
    return answer.body


def _fetch_once(link: Link, target: Path, limit: int) -> None:
    # A Pod that was given a proxy of its own decides for itself.
    proxy = proxy_for(link.url) if getproxies().keys() & {"http", "https"} else link.proxy
    route = Route(trust(link.ca, writable=target.parent), proxy, _TIMEOUT, _section(link))
    request = Request("GET", link.url, limit=limit, follow_redirects=True)
    with _writing(target):
        file = target.open("wb")

    def write(data: bytes) -> None:
        with _writing(target):
            file.write(data)

    try:
        _check(exchange(request, route, Deadline(2 * _TIMEOUT), write), link)
    finally:
        with _writing(target):
            file.close()  # this writes what the buffer still holds


@contextmanager
def _writing(target: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise BackupRefused(f"no space is left in {target.parent}") from None
        raise BackupError(f"cannot write {target}: {error.strerror}") from None


def _section(link: Link) -> str:
    return "azure" if re.search(r"[?&]sig=", link.url) else "s3"


def _check(answer: Answer, link: Link) -> None:
    if answer.status < 300:
        return
    body = answer.body[:4096].decode(errors="replace")
    code = re.search(r"<Code>([\w.]{1,64})<", body)
    if _section(link) == "azure":
        raise azure.presigned_refusal(answer.status, code[1] if code else "", body)
    said = re.search(r"<Message>([^<]*)", body)
    temporary_keys = "security-token=" in link.url.lower()
    raise presigned_refusal(answer.status, code[1] if code else "", unescape(said[1]) if said else "", temporary_keys)
