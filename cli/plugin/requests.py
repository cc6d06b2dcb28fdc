"""Requests by annotation: make one, and follow it to its end. `kubectl etcd backup` and `defrag` are just that."""

import asyncio
import secrets
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

from typer import BadParameter

from cli.plugin import live
from cli.plugin.session import Failure, Session
from cli.plugin.terminal import progress_bar
from cli.plugin.text import printable, say
from common.api.cluster import Cluster
from common.api.model import Json
from common.api.names import GROUP
from common.kube.errors import KubeError
from common.system import CLOCK
from common.units import parse_duration, timestamp

Progress = Callable[[Cluster, str], str | None]
"""Given the request's value: what is happening, or None once it has ended."""
Share = Callable[[Cluster], tuple[int, int]]
"""How much is done, and of what total. That is 0 while it is unknown."""


@dataclass(frozen=True)
class Request:
    kind: str
    wait: bool
    limit: float | None

    @classmethod
    def of(cls, kind: str, wait: bool, timeout: str) -> Self:
        text = timeout.strip().lower()
        try:
            return cls(kind, wait, parse_duration(f"{text}s" if text.isdigit() else text).total_seconds() or None)
        except ValueError as error:
            raise BadParameter(str(error), param_hint="--timeout") from None

    @property
    def _noun(self) -> str:
        nouns = {"restore-keys": "key restore", "replace-member": "replacement", "adopt": "adoption"}
        nouns |= {"rotate-ca": "rotation"}
        return nouns.get(self.kind, self.kind)

    async def make(self, session: Session, meaning: str, progress: Progress) -> bool:
        return await self.send(session, f"{meaning}#{secrets.token_hex(4)}", progress)  # each value runs only once

    async def send(
        self,
        session: Session,
        value: str,
        progress: Progress,
        share: Share = lambda _: (0, 0),
        spec: Json | None = None,
    ) -> bool:
        """Returns True when the request has ended, well or not, and False with --no-wait."""
        patch = {"metadata": {"annotations": {f"{GROUP}/{self.kind}": value}}}
        await session.kube.patch(session.cluster.raw, patch | {"spec": spec} if spec else patch)
        if not self.wait:
            session.print({"request": value}, f"Requested: {GROUP}/{self.kind}={printable(value)}")
            return False
        say(f"Requested the {self._noun}. It goes on if you interrupt this command.")
        try:
            async with asyncio.timeout(self.limit):
                with progress_bar(self._noun.capitalize()) as advance:
                    await self._follow(session, value, progress, lambda: advance(*share(session.cluster)))
        except TimeoutError:
            raise Failure(f"timed out waiting for the {self._noun}; the request stands") from None
        return True

    async def _follow(self, session: Session, value: str, progress: Progress, draw: Callable[[], None]) -> None:
        printed = {""}
        while True:
            try:
                update = progress(await session.refresh(), value)
            except KubeError as error:
                if error.code in range(400, 429):
                    raise
                update = f"Still trying: {error}"
            if update is None:
                return
            if not update and (lease := await live.lease(session.kube, session.cluster)):
                update = f"Under way: {lease['operation']}."
            if update not in printed:
                printed.add(update)
                say(update)
            draw()
            await asyncio.sleep(0.5)


def backup_progress(cluster: Cluster, value: str) -> str | None:
    if cluster.requests.has("backup", value):
        return None
    check_still_requested(cluster, "backup", value)
    for type in ("BackupReady", "Ready"):
        if (condition := cluster.condition(type)).status == "False":
            return f"{type} is False: {condition.message}"
    return ""


def defrag_progress(cluster: Cluster, value: str) -> str | None:
    if cluster.requests.has("defrag", value):
        return None
    check_still_requested(cluster, "defrag", value)
    return cluster.condition("DefragReady").message if cluster.status.defrag.run else ""


def check_still_requested(cluster: Cluster, kind: str, value: str) -> None:
    if cluster.annotation(kind) != value:
        raise Failure(f"the annotation {GROUP}/{kind} was replaced or taken away before this request had ended")


async def back_up(session: Session, wait: bool, timeout: str) -> None:
    request = Request.of("backup", wait, timeout)
    if not session.cluster.spec.backup:
        raise Failure("spec.backup is not set, so there is no bucket")
    if await request.make(session.awake, timestamp(CLOCK.now()), backup_progress):
        status, condition = session.cluster.status.backup, session.cluster.condition("BackupReady")
        if status.last_error or condition.reason == "NotConfigured":
            raise Failure(f"the backup failed: {status.last_error or condition.message}")
        text = f"Took backup {status.last_name} at revision {status.last_revision}."
        session.print(session.cluster.raw["status"]["backup"], printable(text))


async def defragment(session: Session, wait: bool, timeout: str) -> None:
    if await Request.of("defrag", wait, timeout).make(session.awake, timestamp(CLOCK.now()), defrag_progress):
        condition = session.cluster.condition("DefragReady")
        if condition.reason == "Failed":
            raise Failure(f"the defrag failed: {condition.message}")
        session.print(session.cluster.raw["status"]["defrag"], printable(condition.message))
