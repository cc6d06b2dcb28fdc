"""Catalogs of format 1, made by hand. Times are minutes after START, and a segment's revisions are evenly spaced."""

from bisect import bisect_right, insort
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from uuid import uuid4

from aetcd import rpc

from backup.catalog.format1 import Manifest1
from backup.catalog.location import Location
from backup.catalog.succession import Identity
from backup.format.envelope import Keys
from backup.format.layout import (
    Manifest,
    Observation,
    Segment,
    backup_name,
    microseconds,
    observation_key,
    segment_key,
    snapshot_key,
)
from backup.format.segments import Batch, pack
from backup.store.port import Entry
from backup.store.settings import Settings
from common.system import CLOCK

START = datetime(2026, 1, 5, tzinfo=UTC)  # a Monday


def at(minutes):
    return START + timedelta(minutes=minutes)


def backup(minutes, revision, **fields):
    name = backup_name(at(minutes))
    known = {"name": name, "file": f"{name}.db.zst", "time": at(minutes), "reason": "schedule", "sha256": ""}
    known |= {"epoch": "1", "lineage": "a", "revision": revision, "revision_at_most": revision, "auth": "1-off"}
    return Manifest1(size=1, stored_size=1, **known | fields)


def segment(first, last, start, end, epoch="1"):
    key = segment_key("", epoch, first, last, microseconds(at(start)), microseconds(at(end)), ".zst")
    return Segment.from_key(key, 0)


def observation(minutes, unchanged_until, revision, auth, epoch="1"):
    times = microseconds(at(minutes)), microseconds(at(unchanged_until))
    return Observation.from_key(observation_key("", epoch, *times, revision, auth, ".zst"))


class Bucket:
    """A store in memory. It counts the keys that its pages have carried, and the objects that were read."""

    clock = CLOCK

    def __init__(self, objects):
        self.objects, self._keys, self.listed, self.read = objects, sorted(objects), 0, 0
        self.settings, self.locked = Settings(uuid4().hex), set()

    def scan(self, prefix, after="", page_size=1000):
        start, end = bisect_right(self._keys, max(prefix, after)), bisect_right(self._keys, prefix + "\U0010ffff")
        for place in range(start, end, page_size):
            self.listed += len(page := self._keys[place : min(end, place + page_size)])
            yield from (Entry(key, len(self.objects[key]), START) for key in page if key in self.objects)

    def folders(self, prefix):
        place = bisect_right(self._keys, prefix)
        while place < len(self._keys):
            yield (folder := self._keys[place].partition("/")[0] + "/")
            place = bisect_right(self._keys, folder + "\U0010ffff")

    def get(self, key, limit):
        self.read += 1
        return self.objects[key] or packed(Segment.from_key(key, 0))

    def put(self, key, data):
        if key not in self.objects:
            insort(self._keys, key)
        self.objects[key] = data

    def delete(self, key):
        if key in self.locked:
            return "locked"
        del self.objects[key]
        return "gone"

    def each(self, function, items):
        return list(map(function, items))

    async def run(self, function):
        return function()

    def url(self, key):
        return f"s3://bucket/{key}"


def location(*items):
    objects = {item.key: b"" for item in items if not isinstance(item, Manifest)}
    for item in (item for item in items if isinstance(item, Manifest)):
        objects[snapshot_key("", item.timeline, item.file)] = b"x"
        objects[snapshot_key("", item.timeline, f"{item.name}.json")] = item.dump()
    return Location(Bucket(objects), "")


def catalog(*items, unreadable=None):
    return replace(location(*items).catalog(), unreadable=unreadable or {})


def cluster(lineage="a", epoch="1"):
    return Identity("uid", lineage, epoch) if lineage else Identity()


def spelled(point):
    if isinstance(point, int | datetime):
        return f"rev:{point}" if isinstance(point, int) else point.isoformat()
    return point


def changes(log):
    for piece in log:
        for revision in range(piece.first, piece.last + 1):
            time = piece.start + (piece.end - piece.start) * (revision - piece.first) / max(1, piece.last - piece.first)
            yield time, rpc.Event(kv=rpc.KeyValue(mod_revision=revision))


def packed(piece):
    """The segment as it would lie in the bucket."""
    batches = []
    for time, event in changes([piece]):
        revision, data = event.kv.mod_revision, rpc.WatchResponse(events=[event]).SerializeToString()
        batches.append(Batch(int(time.timestamp() * 1e6), revision, revision, data))
    return pack(batches, {}, Keys())
