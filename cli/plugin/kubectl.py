"""Reaches the API server through kubectl, so that every kubeconfig and login works as it does there.

One `kubectl proxy` serves a whole command. A login is then asked for once, and renewed when it expires.
"""

import asyncio
import json
import os
import sys
import tempfile
from asyncio.subprocess import PIPE, Process
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from http import HTTPStatus
from pathlib import Path
from typing import NamedTuple

import aiohttp

from common.api.model import Json
from common.errors import PermanentError
from common.kube.errors import KubeError

_POD_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


class NoKubectl(PermanentError):
    """It is not installed, or has no cluster to talk to."""


class Context(NamedTuple):
    name: str
    namespace: str


@asynccontextmanager
async def running(*words: str, stderr: int | None = PIPE) -> AsyncIterator[Process]:
    """It keeps our stdin, where a login may ask for something."""
    try:
        process = await asyncio.create_subprocess_exec("kubectl", *words, stdout=PIPE, stderr=stderr)
    except FileNotFoundError:
        raise NoKubectl("kubectl is not on the PATH, and is needed to reach Kubernetes") from None
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.wait()


async def context_of(kubeconfig: str, name: str) -> Context:
    """The context that kubectl chooses."""
    async with running("config", "view", "--output=json", f"--kubeconfig={kubeconfig}") as process:
        output, complaint = await process.communicate()
    if process.returncode:
        raise NoKubectl(f"cannot use the kubeconfig: {complaint.decode(errors='replace').strip()}")
    config = json.loads(output)
    name = name or config.get("current-context", "")
    for entry in config.get("contexts") or ():
        if entry["name"] == name:
            return Context(name, entry["context"].get("namespace") or "default")
    if name:
        raise NoKubectl(f"the kubeconfig has no context {name!r}")
    if "KUBERNETES_SERVICE_HOST" in os.environ and _POD_NAMESPACE.exists():
        return Context("", _POD_NAMESPACE.read_text().strip())
    where = kubeconfig or os.environ.get("KUBECONFIG") or "~/.kube/config"
    raise NoKubectl(f"there is no kubeconfig with a current context at {where}; give --kubeconfig or --context")


class KubectlApi:
    """The port to Kubernetes. Like kubectl it has no timeout, because a person may take any time to log in."""

    def __init__(self, kubeconfig: str, context: str) -> None:
        self._flags = (f"--kubeconfig={kubeconfig}", f"--context={context}")
        self._stack = AsyncExitStack()
        self._starting = asyncio.Lock()
        self._session: aiohttp.ClientSession | None = None

    async def request(
        self,
        method: str,
        path: str,
        query: Mapping[str, str],
        body: Json | None,
        content_type: str,
        before_sending: Callable[[], None],
    ) -> tuple[int, bytes]:
        async with self._starting:
            session = self._session = self._session or await self._start()
        headers = {"Content-Type": content_type, "Accept": "application/json, */*"}
        data = None if body is None else json.dumps(body)

        async def send() -> tuple[int, bytes]:
            before_sending()
            async with session.request(method, path, params=query, headers=headers, data=data) as reply:
                return reply.status, await reply.read()

        try:
            status, answer = await send()
            if status == HTTPStatus.UNAUTHORIZED:  # that makes kubectl log in again
                status, answer = await send()
        except aiohttp.ClientError as error:
            raise KubeError(f"kubectl proxy does not answer: {error}", 0, method) from None
        return status, answer

    async def close(self) -> None:
        await self._stack.aclose()

    async def _start(self) -> aiohttp.ClientSession:
        connector: aiohttp.BaseConnector
        if sys.platform == "win32":
            url = f"http://{await self._serve('--port=0')}"
            connector = aiohttp.TCPConnector()
        else:
            # Any user of this machine could use a port. A socket's path must be short, which TMPDIR's need not be.
            directory = self._stack.enter_context(tempfile.TemporaryDirectory(prefix="kubectl-etcd-", dir="/tmp"))
            url = "http://localhost"
            connector = aiohttp.UnixConnector(await self._serve(f"--unix-socket={directory}/socket"))
        session = aiohttp.ClientSession(url, connector=connector, timeout=aiohttp.ClientTimeout())
        return await self._stack.enter_async_context(session)

    async def _serve(self, where: str) -> str:
        """Returns the address. kubectl keeps our stderr too, for a login's prompt and its own errors."""
        proxy = running("proxy", where, "--append-server-path", *self._flags, stderr=None)
        process = await self._stack.enter_async_context(proxy)
        assert process.stdout
        _, started, address = (await process.stdout.readline()).decode().partition("Starting to serve on ")
        if not started:
            raise NoKubectl("kubectl cannot use the kubeconfig, for the reason that it gives above")
        return address.strip()
