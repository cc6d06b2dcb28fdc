"""The backup library, driven the way the controller drives it."""

import asyncio
import os
import threading
from contextlib import contextmanager
from datetime import UTC, datetime

import pyrage

from backup.capture.archiver import Archiver
from backup.capture.position import Position
from backup.capture.proof import Source
from backup.capture.snapshot import Origin, Snapshot
from backup.catalog.location import Location
from backup.catalog.resolution import resolve
from backup.catalog.succession import Identity
from backup.format.envelope import Keys
from backup.format.timeline import HEADER, Header, Writer
from backup.restore.planning import plan_for
from backup.restore.seed import build
from backup.store.s3.bucket import S3Store
from backup.store.s3.downloads import DOWNLOADS
from backup.store.settings import Settings
from common.etcd.channels import GRPC
from common.etcd.client import Client
from common.system import CLOCK
from tests.support.etcd import etcd_cluster
from tests.support.waiting import eventually

EPOCH, LINEAGE, TIMELINE = "1-abc", "first", "t0000000001"
BEGAN = datetime(2026, 1, 1, tzinfo=UTC)
WRITER = Identity("1", LINEAGE, EPOCH, TIMELINE)


def new_keys():
    return Keys((str(pyrage.x25519.Identity.generate()),))


def all_segments(catalog):
    """The whole change log, however long it is."""
    return tuple(segment for id in catalog.timelines for segment in catalog.log.segments(id))


def segments_after(catalog, backup):
    return list(catalog.log.chain(backup.timeline, backup.revision))


def begin(location, id=TIMELINE, lineage=LINEAGE):
    """Stores the header of the one timeline that most tests need."""
    writer = Writer(uid="1", lineage=lineage, epoch=EPOCH, since=BEGAN)
    if not next(location.store.scan(f"{location.root}{id}/{HEADER}"), None):
        location.put(id, HEADER, Header(id=id, began=BEGAN, cause="bootstrap", writer=writer).dump())


def position(location):
    begin(location)
    catalog = location.catalog()
    return Position.of(catalog, catalog.timelines[TIMELINE])


def back_up(member, location, login=(), timeline=TIMELINE, lineage=LINEAGE, **origin):
    backup = Snapshot(GRPC, member.endpoint, login).take(location, Origin(timeline, **origin))
    begin(location, timeline, lineage)
    return backup


def plan(location, point="latest", minor="3.6", login=None, accepts_loss=False):
    return plan_for(
        resolve(point, location.catalog(), Identity(), CLOCK.now()), location, "id", minor, login, accepts_loss
    )


@contextmanager
def restored(plan, directory):
    """A member that runs on what the plan builds."""
    directory.mkdir()
    build(plan, directory / "seed.db", DOWNLOADS)
    with etcd_cluster(directory, plan.minor, snapshot=directory / "seed.db") as (member,):
        yield member


@contextmanager
def archiving(members, location, interval=0.2, witnessed=True):
    """An Archiver on a thread of its own, with a blocking `catch_up(revision)`, and `note()` for users and leases."""
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever)
    thread.start()

    def run(coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, loop).result()

    async def start():
        clients = [Source(Client(member.endpoint, GRPC), witnessed) for member in members]

        async def find():
            return clients

        return Archiver(location, position(location), interval, find)

    async def drain():
        await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()}, return_exceptions=True)

    def catch_up(revision):
        assert run(archiver.flush(revision, 30)), archiver.error

    try:
        archiver = run(start())
        archiver.catch_up, archiver.note = catch_up, lambda: eventually(lambda: run(archiver.observe()))
        try:
            yield archiver
        finally:
            run(archiver.close())
            run(drain())
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


def sandbox_location(cluster):
    """Where a cluster in the sandbox keeps its backups."""
    keys = (os.environ["AWS_ACCESS_KEY_ID"], os.environ["AWS_SECRET_ACCESS_KEY"], "")
    store = S3Store(Settings("backups", os.environ["S3_ENDPOINT"], credentials=keys))
    return Location(store, f"{cluster.namespace}/{cluster.name}/")
