"""The stores, each with one bucket, and the ports to them."""

import asyncio
from bisect import bisect_right, insort
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any

from backup.errors import BackupError, BackupRefused, OutsidePrefix
from backup.store.paths import is_within
from backup.store.port import FIRST_BYTES, Entry

_TAGS = count()
"""Manifests are cached by their tag for as long as the interpreter runs, so no two runs may share one."""


FIRST = "http://store"


class Stores:
    """The stores as one site reaches them. It is also the port for presigned URLs."""

    def __init__(self, clock, buckets=None):
        self._clock = clock
        self.buckets = {} if buckets is None else buckets
        """By endpoint. Two sites share their stores by sharing this."""
        self.unreachable = set()
        """The endpoints that only this site cannot reach."""
        self.listeners = []
        """They hear of every object that this site stores."""
        self.placed = []
        """These hear instead which store it went to, and under which key."""

    def __getitem__(self, endpoint):
        """A store exists from the moment that someone names it."""
        if endpoint not in self.buckets:
            self.buckets[endpoint] = Bucket(self._clock)
        return self.buckets[endpoint]

    def open(self, clock, settings, within="", process=None):
        return Store(self[settings.endpoint], clock, settings, within, process, self)

    @contextmanager
    def mended(self):
        """For a look at what the stores really hold."""
        down = [bucket for bucket in self.buckets.values() if bucket.is_down]
        unreachable, self.unreachable = self.unreachable, set()
        for bucket in down:
            bucket.is_down = False
        try:
            yield
        finally:
            self.unreachable = unreachable
            for bucket in down:
                bucket.is_down = True

    def check(self, endpoint, verb, key):
        if endpoint in self.unreachable:
            raise BackupError(f"cannot {verb} {key}: no route to the store")

    def fetch(self, link, target, limit):
        endpoint, _, key = link.url.partition("#")
        self.check(endpoint, "read", key)
        target.write_bytes(self[endpoint].get(key, limit))

    def each(self, function, items):
        return list(map(function, items))


class Bucket:
    def __init__(self, clock):
        self._clock = clock
        self.keys = []
        self.objects = {}
        self.is_down = False
        self.is_read_only = False
        self.latency = 0.02
        self.unanswered = 0
        """How many calls have met it down."""

    def check(self, verb, key):
        if self.is_down:
            self.unanswered += 1
            raise BackupError(f"cannot {verb} {key}: no answer from the store")
        if self.is_read_only and verb == "write":
            raise BackupError(f"cannot write {key}: the bucket's quota is exceeded")

    def put(self, key, data):
        if key not in self.objects:
            insort(self.keys, key)
        self.objects[key] = (Entry(key, len(data), self._clock.now(), str(next(_TAGS))), bytes(data))

    def get(self, key, limit):
        self.check("read", key)
        if key not in self.objects:
            raise BackupRefused(f"cannot read {key}: it does not exist", "NoSuchKey")
        entry, data = self.objects[key]
        if entry.size > limit:
            raise BackupRefused(f"{key} is larger than the {limit} bytes that it may have")
        return data

    def delete(self, key):
        if self.objects.pop(key, None):
            self.keys.remove(key)


@dataclass(frozen=True)
class Store:
    bucket: Bucket
    clock: Any = field(compare=False)
    settings: Any
    within: str = ""
    process: Any = field(default=None, compare=False)
    site: Stores = field(default=None, compare=False)
    download_proxy = ""

    def confined_to(self, within):
        return replace(self, within=within)

    def url(self, key):
        return f"s3://{self.settings.bucket}/{key}"

    def scan(self, prefix, after="", page_size=1000):
        self._call("list", prefix)
        keys = self.bucket.keys
        first = max(bisect_right(keys, after), bisect_right(keys, prefix) - (prefix in self.bucket.objects))
        return iter([self.bucket.objects[key][0] for key in keys[first : bisect_right(keys, f"{prefix}\U0010ffff")]])

    def folders(self, prefix, page_size=1000):
        parts = (entry.key.removeprefix(prefix).partition("/") for entry in self.scan(prefix))
        return iter(dict.fromkeys(f"{prefix}{name}/" for name, slash, _ in parts if slash))

    def get(self, key, limit):
        self._call("read", self._confined(key))
        return self.bucket.get(key, limit)

    def get_range(self, key, start, size):
        return self.get(key, 2**62)[start : start + size]

    def first_bytes(self, key):
        return self.get(key, 2**62)[:FIRST_BYTES]

    def put(self, key, data):
        self._call("write", self._confined(key))
        if not (self.settings.protection.lock and key in self.bucket.objects):  # only the first version is read
            self.bucket.put(key, data)
            for listener in self.site.listeners:
                listener(key, bytes(data))
            for listener in self.site.placed:
                listener(self, key)
        if self.process and self.process.loses_reply():
            raise BackupError(f"cannot write {key}: the connection was cut")

    @contextmanager
    def upload(self, key):
        data = bytearray()
        yield data.extend
        self.put(key, data)

    def abort_uploads(self, prefix, before):
        self._call("list", prefix)

    def delete(self, key):
        self._call("delete", self._confined(key))
        if self._is_locked(key):
            return "locked"
        self.bucket.delete(key)
        return "gone"

    def frees_hidden(self, folder):
        return False

    def presign_all(self, keys):
        return {key: f"{self.settings.endpoint}#{self._confined(key)}" for key in keys}

    async def run(self, function):
        """The function takes no time, but the world moves on before it and after it."""
        await asyncio.sleep(self.bucket.latency)
        result = function()
        await asyncio.sleep(self.bucket.latency)
        return result

    def each(self, function, items):
        return self.site.each(function, items)

    def _call(self, verb, key):
        if self.process:
            self.process.on_call(f"{verb} in the store")
        self.site.check(self.settings.endpoint, verb, key)
        self.bucket.check(verb, key)

    def _is_locked(self, key):
        found = self.bucket.objects.get(key)
        until = found and self.settings.protection.locked_until(found[0].modified)
        return bool(until) and self.clock.now() < until

    def _confined(self, key):
        if not is_within(key, self.within):
            raise OutsidePrefix(f"the key {key[:200]!r} is outside {self.url(self.within)}")
        return key
