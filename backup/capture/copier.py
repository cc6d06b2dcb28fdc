"""Keeps one store supplied with what the others hold. Each store has its own copier, so none waits for another.

One task passes on the change log as it is written, and lists nothing. The other compares the stores and copies all that
is missing: at the start, after a failure, for each backup and seal, and every few minutes.
"""

import asyncio
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import dataclass, replace
from datetime import datetime

from backup.catalog.location import Location
from backup.catalog.retention import Policy
from backup.catalog.succession import Identity
from backup.catalog.survey import MAX_LOG, survey
from backup.errors import BackupError
from backup.format.timeline import SEAL
from backup.store.ledger import MAX_OWED
from backup.store.port import Entry
from backup.store.union import Union
from common.backoff import Backoff

SURVEY_EVERY = 600
_PATIENCE = 15
_RETRIES = Backoff(0.5, 10)


@dataclass(frozen=True)
class Progress:
    """The times say since when the store has lacked something, and are None if it does not."""

    log: datetime | None = None
    backups: datetime | None = None
    failing: datetime | None = None
    error: str = ""
    newest: datetime | None = None
    """When the cluster last wrote anything, as far as is known."""
    left: int = 0
    """How many of the objects that the last survey found missing are still to be copied."""
    is_compared: bool = False
    """Without this, it may lack more."""


class Copier:
    """`slot` is held while a snapshot is copied."""

    def __init__(
        self,
        location: Location,
        name: str,
        identity: Identity,
        policy: Policy,
        slot: Callable[[], AbstractAsyncContextManager[None]],
    ) -> None:
        assert isinstance(location.store, Union)
        self._identity = identity
        self._policy = policy
        self._name = name
        self._slot = slot
        self._union = replace(location.store.writing_to(name), patience=_PATIENCE)
        self._location = replace(location, store=self._union)
        self._ledger = self._union.ledger
        self._account = self._ledger[name]
        self._progress = Progress()
        self._in_step = False
        """The store has the whole log, but for what the ledger says that it is owed."""
        self._announced: datetime | None = None
        """When the first backup or seal was written that no survey has begun to look for."""
        self._due = asyncio.Event()
        self._tasks = [asyncio.create_task(self._follow()), asyncio.create_task(self._keep_surveying())]

    @property
    def progress(self) -> Progress:
        owed = self._account.owed[0].modified if self._account.owed else None
        known = self._progress
        return replace(known, log=earliest(known.log, owed), backups=earliest(known.backups, self._announced))

    @property
    def running(self) -> bool:
        return not any(task.done() for task in self._tasks)

    def work_for(self, identity: Identity) -> None:
        if identity != self._identity:
            self._identity = identity
            self._due.set()

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.wait(self._tasks)
        for task in self._tasks:
            if not task.cancelled():
                task.result()  # only a bug ends a task in another way, so raise it

    def _note(self, progress: Progress) -> None:
        self._progress = progress
        self._account.is_behind = bool(progress.log or progress.backups or self._announced)

    async def _follow(self) -> None:
        doubts = self._ledger.doubts
        while True:
            await self._account.changed.wait()
            self._account.changed.clear()
            if doubts != self._ledger.doubts or self._account.silence:
                doubts = self._ledger.doubts
                self._due.set()
            while self._in_step and self._account.owed:
                try:
                    await self._pass_on()
                except BackupError as error:
                    self._fall_out_of_step(error)

    async def _pass_on(self) -> None:
        owed = self._account.owed
        entry = owed[0]
        is_for_survey = _is_backup(entry) or entry.key.endswith(SEAL)
        if not is_for_survey:
            await self._location.run(self._union.copy, entry)
        if len(owed) == MAX_OWED:
            raise BackupError("objects are written faster than they are copied")
        owed.popleft()
        if is_for_survey and not _is_snapshot(entry):  # until its manifest is there, a snapshot is no backup
            self._announced = self._announced or entry.modified
            self._due.set()
        self._note(replace(self._progress, newest=entry.modified))

    def _fall_out_of_step(self, error: BackupError) -> None:
        self._in_step = False
        self._note_failure(error)
        self._due.set()

    def _note_failure(self, error: BackupError) -> None:
        failing = self._progress.failing or self._location.clock.now()
        self._note(replace(self.progress, failing=failing, error=str(error)))

    def _note_success(self) -> None:
        self._note(replace(self._progress, failing=None, error=""))

    async def _keep_surveying(self) -> None:
        failures = 0
        while True:
            try:
                await self._catch_up()
            except BackupError as error:
                failures += 1
                self._note_failure(error)
                await asyncio.sleep(_RETRIES.delay(failures))
                continue
            failures = 0
            with suppress(TimeoutError):
                async with asyncio.timeout(SURVEY_EVERY):
                    await self._due.wait()

    async def _catch_up(self) -> None:
        location = self._location
        await location.run(self._union.probe, self._name)
        self._due.clear()
        self._progress = self.progress
        self._announced = None
        resumes = not self._in_step
        if resumes:  # the survey finds all that was written before it
            self._account.owed.clear()
        lack = await location.run(survey, location, self._name, self._identity, self._policy, location.clock.now())
        newest = max(filter(None, (lack.newest, self._progress.newest)), default=None)
        found = replace(self._progress, log=_since(lack.log), backups=_since(lack.backups), is_compared=True)
        self._note(replace(found, newest=newest, left=len(lack.log) + len(lack.backups)))
        for entry in lack.log:
            await self._copy(entry)
            if resumes:
                self._note_success()
        if len(lack.log) == MAX_LOG:
            self._due.set()
            return
        if resumes:
            self._in_step = True
            self._account.changed.set()
        if self._in_step:
            self._note(replace(self._progress, log=None))
        await self._copy_backups(lack.backups)
        if lack.header:
            await location.run(self._union.check_download, lack.header)
        if self._in_step:
            self._note_success()

    async def _copy(self, entry: Entry) -> None:
        await self._location.run(self._union.copy, entry)
        self._note(replace(self._progress, left=self._progress.left - 1))

    async def _copy_backups(self, entries: tuple[Entry, ...]) -> None:
        for done, entry in enumerate(entries, 1):
            if _is_snapshot(entry):
                async with self._slot():
                    await self._copy(entry)
                self._note_success()
                continue
            await self._copy(entry)
            self._ledger.backups_copied += _is_backup(entry)
            self._note(replace(self._progress, backups=_since(entries[done:])))
            if self._due.is_set():  # what is new goes before the old
                return
        self._note(replace(self._progress, backups=None))


def earliest(*times: datetime | None) -> datetime | None:
    return min(filter(None, times), default=None)


def _since(entries: tuple[Entry, ...]) -> datetime | None:
    return earliest(*(entry.modified for entry in entries))


def _is_backup(entry: Entry) -> bool:
    return entry.key.split("/")[-2] == "snapshots"


def _is_snapshot(entry: Entry) -> bool:
    return _is_backup(entry) and not entry.key.endswith(".json")
