"""Random histories on a real etcd, restored to random revisions, must give the source's state at each."""

import random
import tempfile
from contextlib import suppress
from pathlib import Path

import grpc
import pytest
from aetcd import rpc
from hypothesis import HealthCheck, Phase, example, given, settings
from hypothesis import strategies as st

from backup.catalog.location import Location
from backup.format.bolt import Database
from backup.format.layout import Fingerprint
from backup.restore.replay import compacted_at
from backup.restore.scratch import etcdutl
from backup.restore.seed import build
from backup.restore.verify import verify
from backup.store.s3.bucket import S3Store
from backup.store.s3.downloads import DOWNLOADS
from tests.support.backups import archiving, back_up, new_keys, plan, restored
from tests.support.etcd import etcd_cluster
from tests.support.waiting import eventually

keys = st.sampled_from([b"a", b"b", b"\0", b"\xff\xfe", b"dir/1", b"dir/2"]) | st.binary(min_size=1, max_size=8)
steps = st.one_of(
    st.tuples(st.just("put"), keys, st.binary(max_size=40)),
    st.tuples(st.sampled_from(["delete", "large", "leased", "put_and_delete"]), keys),
    st.tuples(st.just("transaction"), st.dictionaries(keys, st.booleans(), min_size=1, max_size=6)),
    st.tuples(st.sampled_from(["fill", "sweep", "renew", "revoke", "expire", "compact", "snapshot"])),
)
EVERYTHING = [
    *[("fill",), ("leased", b"a"), ("large", b"\0"), ("large", b"b"), ("snapshot",), ("put_and_delete", b"x")],
    *[("renew",), ("sweep",), ("compact",), ("leased", b"c"), ("transaction", {b"b": False, b"\xff": True})],
    *[("revoke",), ("expire",), ("delete", b"a"), ("compact",), ("put", b"a", b"again")],
]


def put(key, value=b"v"):
    return rpc.RequestOp(request_put=rpc.PutRequest(key=key, value=value))


def delete(key, end=b""):
    return rpc.RequestOp(request_delete_range=rpc.DeleteRangeRequest(key=key, range_end=end))


class History:
    """Each method is one step."""

    def __init__(self, member, location, archiver):
        self.member, self.location, self.archiver, self.leases = member, location, archiver, []
        self.put, self.delete = member.put, member.delete

    def large(self, key):
        self.put(key, random.Random(key).randbytes(1_500_000))

    def transaction(self, changes):
        self.member.kv.Txn(rpc.TxnRequest(success=[put(k) if wanted else delete(k) for k, wanted in changes.items()]))

    def put_and_delete(self, key):
        # etcd's check for duplicates overlooks a range that is open at its end.
        self.member.kv.Txn(rpc.TxnRequest(success=[put(b"\xff\xff" + key), delete(b"\xff\xff", b"\0")]))

    def fill(self):
        self.member.kv.Txn(rpc.TxnRequest(success=[put(b"many/%d" % n) for n in range(3000)]))

    def sweep(self):
        self.delete(b"many/", b"many0")

    def leased(self, key, ttl=600):
        self.leases.append(self.member.leases.LeaseGrant(rpc.LeaseGrantRequest(TTL=ttl)).ID)
        self.put(key, b"leased", self.leases[-1])

    def renew(self):
        list(self.member.leases.LeaseKeepAlive(rpc.LeaseKeepAliveRequest(ID=lease) for lease in self.leases))

    def revoke(self):
        if self.leases:
            self.member.leases.LeaseRevoke(rpc.LeaseRevokeRequest(ID=self.leases.pop(0)))

    def expire(self):
        self.leased(b"short-lived", ttl=1)
        self.leases.pop()
        eventually(lambda: not self.member.kv.Range(rpc.RangeRequest(key=b"short-lived")).count)

    def compact(self):
        self.archiver.catch_up(self.member.revision())
        with suppress(grpc.RpcError):  # twice at one revision
            self.member.compact(self.member.revision())

    def snapshot(self):
        back_up(self.member, self.location, continuous=True)


@pytest.mark.parametrize("minor", ["3.5", "3.6", "3.7"])
@settings(max_examples=2, suppress_health_check=list(HealthCheck), phases=list(Phase)[:3])
@given(history=st.lists(steps, min_size=8, max_size=25), seed=st.integers())
@example(history=EVERYTHING, seed=1)
def test_any_revision_of_any_history_comes_back_exactly(minio, tmp_path, minor, history, seed):
    directory = Path(tempfile.mkdtemp(dir=tmp_path))
    location = Location(S3Store(minio.new_bucket()), "team/main/", new_keys())
    with etcd_cluster(directory / "source", minor, flags=["--max-txn-ops=5000"]) as (source,):
        source.put(b"first")
        back_up(source, location, continuous=True)
        states = {source.revision(): source.contents()}
        with archiving([source], location) as archiver:
            actor = History(source, location, archiver)
            for name, *arguments in [*history, ("put", b"last", b"")]:
                getattr(actor, name)(*arguments)
                for revision in range(max(states) + 1, source.revision() + 1):
                    states[revision] = source.contents(revision)
            archiver.catch_up(max(states))
        hashed = source.maintenance.HashKV(rpc.HashKVRequest())

    for revision in random.Random(seed).sample(sorted(states), min(3, len(states))):
        with restored(plan(location, f"rev:{revision}", minor), directory / str(revision)) as copy:
            assert copy.contents(revision) == states[revision]
            assert copy.put(b"it takes writes") > revision

    fingerprint = Fingerprint(revision=max(states), compacted=max(hashed.compact_revision, 0), hash=hashed.hash)
    result = verify(
        plan(location, "latest", minor).model_copy(update={"fingerprint": fingerprint}), directory, DOWNLOADS
    )
    assert (result.error, result.revision, result.keys) == ("", max(states), len(states[max(states)]))


@pytest.mark.parametrize("minor", ["3.5", "3.7"])
def test_a_short_log_is_added_to_the_snapshot_for_a_standby_without_rewriting_it(minio, tmp_path, minor):
    location = Location(S3Store(minio.new_bucket()), "team/main/", new_keys())
    with etcd_cluster(tmp_path / "source", minor, flags=["--max-txn-ops=5000"]) as (source,):
        first = source.put(b"a", b"old")
        source.kv.Txn(rpc.TxnRequest(success=[put(b"many/%d" % n, bytes(300)) for n in range(4000)]))
        lease = source.leases.LeaseGrant(rpc.LeaseGrantRequest(TTL=600)).ID
        back_up(source, location, continuous=True)
        with archiving([source], location) as archiver:
            source.put(b"a", b"leased", lease)
            source.delete(b"many/7")
            last = source.put(b"long", bytes(17_000))
            archiver.catch_up(last)
        state = source.contents()
        hashed = source.maintenance.HashKV(rpc.HashKVRequest()).hash

    wanted = plan(location, "latest", minor).model_copy(update={"may_extend": True})
    build(wanted, tmp_path / "export", DOWNLOADS, for_operator=False)
    with (tmp_path / "export").open("rb") as exported:
        assert compacted_at(Database(exported)) == last
    with restored(wanted, tmp_path / "copy") as copy:
        etcdutl(minor, "snapshot", "status", tmp_path / "copy/seed.db")  # it checks the tree
        assert copy.contents() == state
        assert copy.maintenance.HashKV(rpc.HashKVRequest()).hash == hashed
        assert copy.kv.Range(rpc.RangeRequest(key=b"a", revision=first)).kvs[0].value == b"old"
        assert len(copy.leases.LeaseLeases(rpc.LeaseLeasesRequest()).leases) == 1
        copy.delete(b"many/", b"many0")
        copy.compact(copy.put(b"last"))
        copy.restart()
        assert len(copy.contents()) == 3
