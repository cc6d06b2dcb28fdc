"""The backup library, driven the way the controller drives it."""

import asyncio
import os
import threading
from contextlib import contextmanager

import pyrage

from backup.capture.archiver import Archiver
from backup.capture.position import Position
from backup.capture.snapshot import Origin, Snapshot
from backup.catalog.location import Location
from backup.catalog.manifests import Manifests
from backup.catalog.points import parse_point, resolve
from backup.format.envelope import Keys
from backup.restore.planning import plan_for
from backup.restore.seed import build
from backup.store.bucket import Store
from backup.store.s3 import Settings
from common.etcd.client import Client
from common.units import now
from tests.support.etcd import etcd_cluster
from tests.support.waiting import eventually

EPOCH, LINEAGE = "1-abc", "first"


def new_keys():
    return Keys((str(pyrage.x25519.Identity.generate()),))


def all_segments(catalog):
    """The whole change log, however long it is."""
    branches = Manifests(catalog.location.store, catalog.location.root).branches()
    return tuple(segment for branch in branches for segment in catalog.log.segments(branch))


def segments_after(catalog, backup):
    return list(catalog.log.chain(backup.branch, backup.revision))


def back_up(member, location, login=(), epoch=EPOCH, **origin):
    return Snapshot(member.endpoint, login).take(location, Origin(**{"branch": epoch, "lineage": LINEAGE} | origin))


def plan(location, point="latest", minor="3.6", login=None):
    resolved = resolve(parse_point(point), location.catalog(), location.changes, now())
    return plan_for(resolved, location, "id", minor, login)


@contextmanager
def restored(plan, directory):
    """A member that runs on what the plan builds."""
    directory.mkdir()
    build(plan, directory / "seed.db")
    with etcd_cluster(directory, plan.minor, snapshot=directory / "seed.db") as (member,):
        yield member


@contextmanager
def archiving(members, location, interval=0.2):
    """An Archiver on a thread of its own, with a blocking `catch_up(revision)`, and `note()` for users and leases."""
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever)
    thread.start()

    def run(coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, loop).result()

    async def start():
        clients = [Client(member.endpoint) for member in members]

        async def find():
            return clients

        return Archiver(location, Position.of(location.catalog(), LINEAGE, EPOCH), interval, find)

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
    store = Store(Settings("backups", os.environ["S3_ENDPOINT"], credentials=keys))
    return Location(store, f"{cluster.namespace}/{cluster.name}/")
