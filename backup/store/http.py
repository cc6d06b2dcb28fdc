"""The one way in which a request reaches a store. It ends in bounded time and memory, whatever the store does.

A blocking client cannot be stopped from outside. So aiohttp makes the requests, on a thread of its own, and the
caller waits for as long as its deadline allows. No error that leaves here quotes a URL, which may be a credential.
"""

import asyncio
import os
import ssl
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

import aiohttp
from aiohttp.abc import AbstractStreamWriter
from aiohttp.http import HttpProcessingError
from yarl import URL

from backup.errors import BackupError, BackupRefused
from backup.store.deadline import Deadline

MAX_ANSWER = 4 * 2**20  # a page of 1,000 of the longest keys, escaped
_MAX_MARKUP = 100_000  # a full page of a listing has at most about half of this
_CONNECT_SECONDS = 5
_POLL_SECONDS = 0.25
_BLOCK = 2**18
_LOOKUPS = 1024  # a thread for each, so that names which hang delay no other
_starting = threading.Lock()

Write = Callable[[bytes], object]


class NoAnswer(BackupError):
    """The connection failed, and another one may not."""


class Route(NamedTuple):
    trust: ssl.SSLContext
    proxy: str
    timeout: float
    """For one read."""
    section: str = "s3"
    """Of the spec, for advice."""


@dataclass(frozen=True)
class Request:
    method: str
    url: str = field(repr=False)
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    body: bytes = field(default=b"", repr=False)
    limit: int | None = None
    """The most bytes that the object may have, if the answer is an object."""
    truncate: bool = False
    """An object that is larger than that is read up to the limit, and not refused."""
    follow_redirects: bool = False


class Answer(NamedTuple):
    status: int
    headers: Mapping[str, str]
    body: bytes


def exchange(request: Request, route: Route, deadline: Deadline, write: Write | None = None) -> Answer:
    """Blocks, and raises BackupError. With `write`, an object goes there in pieces, and not into the answer."""
    deadline.check()
    with _starting:
        loop, session = _client(os.getpid())
    running = asyncio.run_coroutine_threadsafe(_exchange(session, request, route, deadline, write), loop)
    try:
        while not wait([running], _POLL_SECONDS).done:
            deadline.check()
        return running.result()
    finally:
        running.cancel()


def would_swell(xml: bytes) -> bool:
    """A few megabytes of tags or entities would take hundreds in memory."""
    return b"<!ENTITY" in xml or xml.count(b"<") + xml.count(b"=") > _MAX_MARKUP


async def _exchange(
    session: aiohttp.ClientSession, request: Request, route: Route, deadline: Deadline, write: Write | None
) -> Answer:
    try:
        async with session.request(
            request.method,
            URL(request.url, encoded=True),  # as it was signed
            headers=request.headers,
            data=_Upload(request.body, deadline) if request.body else None,
            allow_redirects=request.follow_redirects,
            ssl=route.trust,
            proxy=route.proxy or None,
            timeout=aiohttp.ClientTimeout(sock_connect=min(_CONNECT_SECONDS, route.timeout), sock_read=route.timeout),
        ) as reply:
            body = bytearray()
            if request.limit is not None and reply.status < 300:
                await _read_object(reply, request.limit, request.truncate, deadline, write or body.extend)
            elif not await _read(reply, MAX_ANSWER, deadline, body.extend):
                raise BackupError(f"the answer is larger than the {MAX_ANSWER} bytes that it may have")
            return Answer(reply.status, reply.headers, bytes(body))
    except (aiohttp.ClientError, HttpProcessingError, OSError, ValueError) as error:
        raise _failure(error, request, route) from None


async def _read_object(
    reply: aiohttp.ClientResponse, limit: int, truncate: bool, deadline: Deadline, write: Write
) -> None:
    if truncate:
        await _read(reply, limit, deadline, write)
    elif (reply.content_length or 0) > limit or not await _read(reply, limit, deadline, write):
        raise BackupRefused(f"it is larger than the {limit} bytes that it may have")


async def _read(reply: aiohttp.ClientResponse, limit: int, deadline: Deadline, write: Write) -> bool:
    """Passes on at most `limit` bytes, and returns whether those were all."""
    room = limit
    async for chunk in reply.content.iter_any():
        write(chunk[:room])
        deadline.moved(len(chunk))
        room -= len(chunk)
        if room < 0:
            return False
    return True


class _Upload(aiohttp.Payload):
    """A body that tells the deadline of its progress."""

    def __init__(self, body: bytes, deadline: Deadline) -> None:
        super().__init__(body)
        self._body = body
        self._deadline = deadline

    @property
    def size(self) -> int:
        return len(self._body)

    async def write(self, writer: AbstractStreamWriter) -> None:
        for start in range(0, len(self._body), _BLOCK):
            block = memoryview(self._body)[start : start + _BLOCK]
            await writer.write(block)
            self._deadline.moved(len(block))

    def decode(self, encoding: str = "utf-8", errors: str = "strict") -> str:
        return self._body.decode(encoding, errors)


def _failure(error: Exception, request: Request, route: Route) -> BackupError:
    if isinstance(error, aiohttp.ClientSSLError):
        reason = getattr(error.__cause__, "reason", None) or type(error).__name__
        settings = f"{route.section}.caSecret and the scheme of {route.section}.endpoint"
        return NoAnswer(f"TLS fails ({reason}); check {settings}")
    if isinstance(error, aiohttp.RedirectClientError | ValueError):
        return BackupRefused("its address, or one that the store redirects to, is malformed or not HTTP")
    if isinstance(error, aiohttp.ClientPayloadError):
        return NoAnswer("the connection was cut")
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return NoAnswer(f"the proxy answers {error.status}")
    cause = "timed out" if isinstance(error, TimeoutError) else type(error).__name__
    where = str(URL(request.url).origin())
    if route.proxy:
        where += " through the proxy"
    settings = "s3.endpoint and s3.forcePathStyle" if route.section == "s3" else "azure.account and azure.endpoint"
    return NoAnswer(f"no answer from {where} ({cause}); check {settings}")


@cache
def _client(pid: int) -> tuple[asyncio.AbstractEventLoop, aiohttp.ClientSession]:
    """One for each process, because a thread does not survive a fork."""
    started = Future[aiohttp.ClientSession]()

    async def serve() -> None:
        async with aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),  # each namespace's share of the threads is the limit
            cookie_jar=aiohttp.DummyCookieJar(),
            skip_auto_headers=("Accept-Encoding", "Content-Type"),
            auto_decompress=False,
            read_bufsize=2**20,
            requote_redirect_url=False,
        ) as session:
            started.set_result(session)
            await asyncio.Future()

    loop = asyncio.SelectorEventLoop()
    loop.set_default_executor(ThreadPoolExecutor(_LOOKUPS))
    threading.Thread(target=loop.run_until_complete, args=(serve(),), name="store", daemon=True).start()
    return loop, started.result()
