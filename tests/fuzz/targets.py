"""What must hold for each parser on any input: a result or its own refusal, and no other exception."""

import gzip
import io
import json
import shutil
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from unittest.mock import patch

import pyrage
from aetcd import rpc

from agent import wal
from backup.errors import BackupRefused
from backup.format import bolt, segments
from backup.format.envelope import Keys, decompress
from backup.format.layout import Fingerprint, Segment, moment
from backup.restore.login import Login
from backup.restore.plan import Download, RestorePlan, VerifyResult
from common.gate import DataDirMarker, GateStatus, epoch_number
from tests.support.etcd import etcd_cluster


class Target:
    max_size = 4096

    def __init__(self, scratch: Path):
        self.scratch = scratch

    def etcd_file(self, pattern):
        """A file that a real etcd wrote."""
        with etcd_cluster(self.scratch / "etcd", flags=["--snapshot-count=3", "--backend-batch-limit=1"]) as (member,):
            for number in range(5):
                member.put(b"key-%d" % number, b"value")
        data = next(member.data_dir.glob(pattern)).read_bytes()
        shutil.rmtree(member.data_dir)
        return data


class Wal(Target):
    def seeds(self):
        log = self.etcd_file("member/wal/*.wal").rstrip(b"\0") + bytes(16)
        return [log, log[:400]]

    def check(self, data):
        file = self.scratch / "member/wal/0.wal"
        file.parent.mkdir(parents=True, exist_ok=True)
        # Mutations seldom get past a checksum, so inputs of an odd length are read without.
        with patch.object(wal, "_crc32c", (lambda *_: _AnyChecksum()) if len(data) % 2 else wal._crc32c):
            file.write_bytes(data)
            position = wal.log_position(self.scratch)
            assert all(type(number) is int and 0 <= number < 2**64 for number in position)
            if position != (0, 0):
                wal.commit_everything(self.scratch)
                assert wal.log_position(self.scratch) == position


class _AnyChecksum(int):
    def __eq__(self, other):
        return True

    def __ne__(self, other):
        return False


class Bolt(Target):
    max_size = 2**15

    def seeds(self):
        buckets = {b"key": [(b"%08d" % number, bytes(60)) for number in range(9)], b"meta": []}
        with patch.multiple(bolt, _PAGE_SIZE=512, _LEAF_SIZE=256, _FANOUT=2):  # a deep tree in a small file
            bolt.write_snapshot(self.scratch / "db", buckets)
        return [(self.scratch / "db").read_bytes(), self.etcd_file("member/snap/db")]

    def check(self, data):
        data = bytearray(data)
        for page in (0, int.from_bytes(data[24:28], "little")):  # repair the checksums of the two meta pages
            if page + 80 <= len(data):
                data[page + 72 : page + 80] = bolt._checksum(data[page + 16 : page + 72])
        (self.scratch / "db").write_bytes(data)
        with (self.scratch / "db").open("rb") as file, suppress(BackupRefused):
            database = bolt.Database(file)
            assert sum(len(name) + len(root) for name, root in database.buckets.items()) <= len(data)
            for bucket in database.buckets:
                database.last_key(bucket)
                assert sum(len(key) + len(value) for key, value in database.records(bucket)) <= len(data)
            bolt.snapshot_from_copy(self.scratch / "db", self.scratch / "copy")


class GateAnswer(Target):
    def seeds(self):
        return [GateStatus("uid", "1-a", "2-b", "data", "line", "1-a", 2, 7, staged="2-b").encode().encode()]

    def check(self, data):
        try:
            status = GateStatus.decode(data.decode())
        except ValueError:
            return
        # What the cluster controller does with it: compare, sort, and write it into the record and status.
        assert list(map(type, asdict(status).values())) == list(map(type, asdict(GateStatus()).values()))
        DataDirMarker(status.lineage, status.epoch).is_foreign_to(DataDirMarker("line", "1-a"))
        epoch_number(f"{epoch_number(status.epoch) + 1}-a")
        json.dumps(asdict(status), ensure_ascii=False).encode()


class PackedPlan(Target):
    def seeds(self):
        download, fingerprint = Download(key="key", url="url"), Fingerprint(revision=3, compacted=0, hash=1)
        parts = {"segments": (download,), "identities": ("id",), "login": Login(user="u"), "fingerprint": fingerprint}
        plan = RestorePlan(id="id", minor="3.6", snapshot=download, **parts)
        return [plan.dump(), plan.pack(), VerifyResult(plan=plan.digest).dump()]

    def check(self, data):
        for packed in (data, gzip.compress(data, 1)):
            with suppress(BackupRefused):
                plan = RestorePlan.unpack(packed)
                assert RestorePlan.unpack(plan.pack()).digest == plan.digest
        with suppress(BackupRefused):
            VerifyResult.parse(data, "the result").dump()


class Segments(Target):
    keys = Keys((str(pyrage.x25519.Identity.generate()),))
    segment = Segment("key", "1-a", 2, 4, moment(0), moment(1))

    def seeds(self):
        def batch(first, last):
            pairs = [rpc.KeyValue(key=b"k", value=b"v", mod_revision=n, lease=7) for n in range(first, last + 1)]
            reply = rpc.WatchResponse(events=[rpc.Event(kv=pair) for pair in pairs])
            return segments.Batch(1, first, last, reply.SerializeToString())

        packed, sealed = (segments.pack([batch(2, 3), batch(4, 4)], {7: 60}, keys) for keys in (Keys(), self.keys))
        plain = b"".join(decompress(io.BytesIO(packed), 2**20))
        return [plain, gzip.compress(plain), packed, sealed]

    def check(self, data):
        with suppress(BackupRefused), patch.object(segments, "PIECE_SIZE", 16):  # so that small batches are split too
            events = list(segments.Content(self.segment, data, self.keys).events())
            assert {event.kv.mod_revision for _, event in events} == {2, 3, 4}
            for time, _ in events:
                moment(time)


TARGETS = {"wal": Wal, "bolt": Bolt, "gate": GateAnswer, "plan": PackedPlan, "segments": Segments}
