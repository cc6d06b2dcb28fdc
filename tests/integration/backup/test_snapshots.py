"""Taking a backup, what a failure leaves behind, and pruning."""

import os
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from datetime import timedelta
from types import SimpleNamespace

import grpc
import pytest
from aetcd.rpc import rpc_pb2_grpc

from backup.capture.snapshot import Origin, Snapshot
from backup.catalog.retention import Policy, prune
from backup.errors import BackupError, BackupRefused
from backup.restore.scratch import free_ports
from backup.store.s3.bucket import S3Store
from common.api.spec import Retention
from common.etcd.channels import GRPC
from common.etcd.client import Client
from common.etcd.endpoint import Access, Endpoint
from common.system import CLOCK, RANDOMNESS
from controllers.cluster.security.login.calls import set_auth
from sandbox import tools
from sandbox.cache import CHECKOUT
from tests.support.backups import EPOCH, LINEAGE, TIMELINE, WRITER, back_up, plan, restored
from tests.support.etcd import etcd_cluster
from tests.support.s3 import proxy


@contextmanager
def tampering(member, change):
    """The member, behind something that passes its snapshot's replies through `change`."""

    class Relay(rpc_pb2_grpc.MaintenanceServicer):
        def Status(self, request, context):
            return member.maintenance.Status(request)

        def Snapshot(self, request, context):
            return iter(change(list(member.maintenance.Snapshot(request))))

    server, address = grpc.server(ThreadPoolExecutor(2)), f"127.0.0.1:{free_ports(1)[0]}"
    rpc_pb2_grpc.add_MaintenanceServicer_to_server(Relay(), server)
    server.add_insecure_port(address)
    server.start()
    try:
        yield SimpleNamespace(endpoint=Endpoint(address))
    finally:
        server.stop(0)


def flip_a_byte(replies):
    replies[0].blob = bytes([replies[0].blob[0] ^ 1]) + replies[0].blob[1:]
    return replies


@pytest.mark.parametrize("change", [flip_a_byte, lambda replies: replies[:-1], lambda replies: []])
def test_a_damaged_stream_stores_nothing(member, location, change):
    with tampering(member, change) as source, pytest.raises(BackupError, match="the snapshot failed"):
        back_up(source, location)
    assert list(location.store.scan("")) == []


@pytest.mark.parametrize("cause", ["etcd dies", "it is cancelled"])
def test_a_snapshot_that_is_cut_in_the_middle_leaves_no_upload(member, minio, location, cause):
    for n in range(60):
        member.put(b"%d" % n, os.urandom(2**20))
    snapshot = Snapshot(GRPC, member.endpoint)
    with proxy(minio) as front:
        cut = member.kill if cause == "etcd dies" else snapshot.cancel
        front.rule = lambda request: cut() if request.path.endswith("?uploads") else None
        behind = replace(location, store=S3Store(replace(location.store.settings, endpoint=front.endpoint)))
        with pytest.raises(BackupError, match="the snapshot failed"):
            snapshot.take(behind, Origin(EPOCH, LINEAGE))
    assert list(location.store.scan("")) == []
    # MinIO also lists what other tests left open in other buckets.
    uploads = minio.client.list_multipart_uploads(Bucket=location.store.settings.bucket).get("Uploads", [])
    assert not [upload for upload in uploads if upload["Key"].startswith(location.root)]


def test_a_member_without_quorum_can_be_backed_up(tmp_path, location):
    with etcd_cluster(tmp_path / "source", size=2) as (survivor, other):
        survivor.put(b"key", b"value")
        expected = survivor.contents()
        other.kill()
        back_up(survivor, location)
    with restored(plan(location), tmp_path / "copy") as copy:
        assert copy.contents() == expected


def test_a_large_database_is_hashed_only_for_drills(member, location, monkeypatch):
    monkeypatch.setattr("backup.capture.snapshot.MAX_HASHED", 1)
    assert [bool(back_up(member, location, drilled=drilled).fingerprint) for drilled in (False, True)] == [False, True]


def test_pruning_removes_what_expired_and_survives_a_bucket_that_refuses(member, minio, location):
    theirs = back_up(member, location, timeline="t0000000002", lineage="other")
    _, *kept = (back_up(member, location) for _ in range(3))
    location.store.put(f"{location.root}{TIMELINE}/snapshots/no-manifest.db.zst", b"left by a crash")
    policy, later = Policy(Retention(keep_last=2)), CLOCK.now() + timedelta(hours=3)
    with proxy(minio) as front:
        front.rule = lambda request: (403, "AccessDenied") if request.command == "DELETE" else None
        locked = replace(location, store=S3Store(replace(location.store.settings, endpoint=front.endpoint)))
        with pytest.raises(BackupRefused, match="cannot delete"):
            prune(locked.catalog(), WRITER, policy, later)
    assert len(location.catalog().backups) == 4

    left = prune(location.catalog(), WRITER, policy, later).left
    assert left.backups == location.catalog().backups == (theirs, *kept)
    assert len(list(location.store.scan(""))) == 8  # and two headers


def test_the_documented_recipe_restores_without_the_operator(member, location, tmp_path):
    member.put(b"key", b"value")
    backup = back_up(member, location)
    (tmp_path / "backup.db.zst.age").write_bytes(location.store.get(location.key(backup), 2**20))
    (tmp_path / "identities").write_text(location.keys.identities[0])
    page = (CHECKOUT / "docs/rebuild.md").read_text().partition("## Restore without the operator")[2]
    (only := tmp_path / "bin").mkdir()
    for program in (tools.debian() / "age", tools.programs() / "zstd", member.binaries / "etcdutl"):
        (only / program.name).symlink_to(program)
    recipe = re.search(r"```sh\n(.*?)```", page, re.DOTALL)[1]
    subprocess.run(["/bin/sh", "-ec", recipe], cwd=tmp_path, env={"PATH": str(only)}, check=True)

    (tmp_path / "copy").mkdir()
    (tmp_path / "restored.etcd").rename(tmp_path / "copy/m0")
    with etcd_cluster(tmp_path / "copy") as (copy,):
        assert copy.contents() == member.contents()


async def test_the_documented_recipe_reads_a_backup_whose_root_had_only_a_certificate(member, location, tmp_path):
    member.put(b"the-key")
    await set_auth(root := Client(replace(member.endpoint, access=Access(password="unknown")), GRPC), True, RANDOMNESS)
    backup = back_up(member, location, await root.root_metadata())
    (tmp_path / "backup.db.zst.age").write_bytes(location.store.get(location.key(backup), 2**20))
    (tmp_path / "identities").write_text(location.keys.identities[0])
    page = (CHECKOUT / "docs/rebuild.md").read_text().partition("## Restore without the operator")[2]
    recipe, ports = "".join(re.findall(r"```sh\n(.*?)```", page, re.DOTALL)), free_ports(2)
    recipe = "trap 'kill $!' EXIT\n" + recipe.replace(":2379", f":{ports[0]}").replace(":2380", f":{ports[1]}")
    path = {"PATH": f"{member.binaries}:{tools.debian()}:{tools.programs()}:/usr/bin"}
    assert "the-key" in subprocess.check_output(["/bin/sh", "-ec", recipe], cwd=tmp_path, env=path, text=True)
