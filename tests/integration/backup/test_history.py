"""A restore gives the data of its point: after a fork, with users and leases, and through a change of key."""

import asyncio
import shutil
import signal
import subprocess
from contextlib import nullcontext, suppress
from dataclasses import replace

import grpc
import pytest
from aetcd import rpc

from backup.catalog.format1 import Manifest1
from backup.errors import BackupError, BackupRefused
from backup.restore.scratch import free_ports
from backup.restore.seed import build
from backup.store.s3.downloads import DOWNLOADS
from common.api.cluster import Cluster
from common.etcd.channels import GRPC
from common.etcd.client import Client
from common.etcd.endpoint import Access, Endpoint
from common.etcd.members import FENCE
from common.system import CLOCK
from controllers.backup_schedule import changelog
from controllers.backup_schedule.writer import take_snapshot
from tests.support import pki, s3
from tests.support.backup_loop import BackupLoop
from tests.support.backups import EPOCH, LINEAGE, back_up, new_keys, plan, restored
from tests.support.etcd import etcd_cluster
from tests.support.waiting import eventually


@pytest.fixture
async def start(monkeypatch, location):
    loops = []

    def start(*members, continuous=True, access=None):
        loops.append(BackupLoop(monkeypatch, members, location, continuous, access))
        return loops[-1]

    yield start
    for loop in loops:
        await loop.stop()


def write(member, name, count):
    keys = {b"%s/%d" % (name, n) for n in range(count)}
    for key in sorted(keys):
        member.put(key)
    return keys


@pytest.mark.parametrize(
    ("continuous", "count", "restarts"),
    [(False, 4, True), (False, 14, False), (True, 4, False), (True, 14, False), (True, 14, True)],
)
async def test_volumes_that_are_put_back_begin_a_timeline(start, member, built, continuous, count, restarts):
    loop, shared = start(member, continuous=continuous), write(member, b"shared", 1)
    first, put_back = await loop.back_up(), member.copy_volume()
    lost = write(member, b"lost", 10)
    abandoned = await loop.back_up()
    await loop.archive()
    assert "HistoryForked" not in dict(loop.events)
    if restarts:
        await loop.stop()
    put_back()
    live = write(member, b"live", count)

    await loop.until(lambda: loop.status.last_name != abandoned.name)
    assert f"latest --timeline={abandoned.timeline}" in dict(loop.events)["HistoryForked"]
    assert loop.status.fork_time and loop.status.fork_cause and loop.condition.holds
    later = write(member, b"later", 10)
    await (loop.archive() if continuous else loop.back_up())
    for point in ("latest", CLOCK.now().isoformat(), f"rev:{member.revision()}"):
        wanted = await loop.plan(point)
        assert (built(wanted), wanted.caveat) == (shared | live | later, "")
    assert not (await loop.plan(f"rev:{first.revision}")).caveat
    with pytest.raises(BackupRefused, match=r"do not cover|not known to descend"):
        await loop.plan(f"rev:{first.revision + 2}")
    for point in (abandoned.name, f"latest --timeline={abandoned.timeline}"):
        assert built(await loop.plan(point)) == shared | lost
    assert [reason for reason, _ in loop.events].count("HistoryForked") == 1


@pytest.mark.parametrize("continuous", [True, False])
async def test_a_restore_of_latest_notices_a_fork_that_ends_in_the_same_write(start, member, built, continuous):
    loop, put_back = start(member, continuous=continuous), member.copy_volume()
    member.put(b"lost")
    await loop.back_up()
    member.put(b"same")
    await loop.archive()
    await loop.stop()
    put_back()
    member.put(b"live")
    member.put(b"same")
    assert built(await loop.plan("latest")) == {b"live", b"same"}


@pytest.mark.parametrize("compacts_all", [True, False])
async def test_a_fork_that_a_compaction_hides_is_not_spliced(start, member, built, location, compacts_all):
    loop, put_back = start(member), member.copy_volume()
    lost = write(member, b"lost", 3)
    first = await loop.back_up()
    await loop.archive()
    await loop.stop()
    put_back()
    live = write(member, b"live", 3)
    member.compact(first.revision if compacts_all else first.revision - 1)
    await loop.run()
    await asyncio.sleep(0)
    live |= write(member, b"later", 0 if compacts_all else 1)
    await loop.until(lambda: loop.status.last_name != first.name)
    live |= write(member, b"last", 1)
    await loop.archive()
    assert built(await loop.plan("latest")) == live
    assert built(await loop.plan(first.time.isoformat())) == lost


async def test_volumes_of_an_earlier_epoch_with_their_record_begin_a_timeline(start, member, location, built):
    loop = start(member, continuous=False)
    await loop.back_up()
    record = loop.raw["status"]["record"]
    loop.raw["status"]["record"] = record | {"epoch": "2-def"}
    await loop.back_up()
    await loop.stop()
    loop.raw["status"]["record"] = record
    live = write(member, b"live", 1)
    await loop.until(lambda: "HistoryForked" in dict(loop.events))
    assert loop.status.fork_time and built(await loop.plan("latest")) == built(plan(location)) == live


async def test_a_compaction_right_at_a_backup_is_no_fork(start, member):
    loop, keys = start(member, continuous=False), sorted(write(member, b"key", 2))
    member.compact(member.revision())
    member.delete(keys[0], b"\0")
    member.compact((await loop.back_up()).revision)
    await loop.stop()
    await loop.back_up()
    assert len(loop.location.catalog().timelines) == 1


def status(member):
    return member.maintenance.Status(rpc.StatusRequest())


async def test_a_member_that_lags_without_a_quorum_is_no_fork(start, tmp_path):
    with etcd_cluster(
        tmp_path / "source", size=3, flags=["--heartbeat-interval=50", "--election-timeout=500"]
    ) as members:
        laggard, *others = sorted(members, key=lambda member: status(member).leader == status(member).header.member_id)
        laggard.halt(signal.SIGSTOP)
        last = max(others[0].put(b"key", bytes(2**20)) for _ in range(16))  # more than its sockets hold
        loop = start(*others, continuous=False)
        whole = await loop.back_up()
        for member in others:
            member.kill()
        laggard.process.send_signal(signal.SIGCONT)
        eventually(lambda: not status(laggard).leader)
        loop.members = [laggard]
        assert (await loop.back_up()).revision < last
        assert [(await loop.plan(point)).backup for point in ("latest", CLOCK.now().isoformat())] == [whole.name] * 2
    assert "HistoryForked" not in dict(loop.events)


def add_user(member, name, login=()):
    member.auth.UserAdd(rpc.AuthUserAddRequest(name=name, password="secret"), metadata=login)


def lock(member):
    add_user(member, "root")
    member.auth.UserGrantRole(rpc.AuthUserGrantRoleRequest(user="root", role="root"))
    member.auth.AuthEnable(rpc.AuthEnableRequest())


async def test_users_and_the_switch_are_those_of_the_point(start, member, built, tmp_path):
    loop = start(member, access=Access(password="secret"))
    add_user(member, "revoked")
    await loop.back_up()
    before = member.put(b"before")
    await loop.archive()
    member.auth.UserDelete(rpc.AuthUserDeleteRequest(name="revoked"))
    add_user(member, "tenant")
    lock(member)
    await loop.archive()
    login = [("token", member.auth.Authenticate(rpc.AuthenticateRequest(name="root", password="secret")).token)]
    between = member.kv.Put(rpc.PutRequest(key=b"between"), metadata=login).header.revision
    member.kv.Put(rpc.PutRequest(key=b"after"), metadata=login)
    await loop.archive()
    with pytest.raises(BackupRefused, match=r"no backup has that change.*--accept-loss"):
        plan(loop.location)

    latest, borrowing, earlier = [await loop.plan(point) for point in ("latest", f"rev:{between}", f"rev:{before}")]
    assert [(built(p, b"authUsers"), built(p, b"auth"), p.caveat) for p in (latest, borrowing, earlier)] == [
        *[({b"root", b"tenant"}, True, "")] * 2,
        ({b"revoked"}, False, ""),
    ]
    assert built(borrowing) == {b"before", b"between"}
    with restored(borrowing, tmp_path / "copy") as copy:
        assert copy.auth.Authenticate(rpc.AuthenticateRequest(name="tenant", password="secret")).token
        with pytest.raises(grpc.RpcError, match="user name is empty"):
            copy.contents()


async def test_a_snapshot_follows_a_change_to_users_also_one_that_the_controller_missed(start, member, built):
    loop = start(member)
    await loop.back_up()
    member.put(b"key")
    await loop.archive()
    await loop.stop()
    time = CLOCK.now()
    add_user(member, "tenant")
    await loop.until(lambda: loop.backups[-1].reason == "auth")
    assert built(plan(loop.location), b"authUsers") == {b"tenant"}
    with pytest.raises(BackupRefused, match=r"cannot tell.*--accept-loss"):
        await loop.plan(time.isoformat())


async def test_volumes_that_differ_only_in_their_users_begin_a_timeline(start, member, built):
    loop, put_back = start(member, continuous=False), member.copy_volume()
    add_user(member, "abandoned")
    await loop.back_up()
    put_back()
    assert built(await loop.plan("latest"), b"authUsers") == set()


async def test_leases_that_ended_stay_gone_and_the_others_stay(start, member, built):
    def grant(*ids):
        for id in ids:
            member.leases.LeaseGrant(rpc.LeaseGrantRequest(ID=id, TTL=600))

    loop = start(member)
    grant(1, 2, 3)
    member.put(b"ends with its lease", lease=3)
    await loop.back_up()
    grant(4, 5)
    member.put(b"key", lease=4)
    before = member.put(b"key", lease=5)
    await loop.archive()
    for id in (1, 3, 4):
        member.leases.LeaseRevoke(rpc.LeaseRevokeRequest(ID=id))
    for point, ids in (("latest", {2, 5}), (f"rev:{before}", {1, 2, 3, 4, 5})):
        assert set(map(int.from_bytes, built(await loop.plan(point), b"lease"))) == ids

    await loop.back_up()
    member.leases.LeaseRevoke(rpc.LeaseRevokeRequest(ID=2))
    assert built(await loop.plan("latest"), b"lease") == {(5).to_bytes(8)}


async def test_a_snapshot_follows_a_change_of_key_and_the_locked_backups_are_reported(start, member, built):
    loop = start(member)
    await loop.back_up()
    member.put(b"old")
    await loop.archive()
    loop.location = replace(loop.location, keys=new_keys())
    await loop.until(lambda: loop.backups[-1].recipient == loop.location.keys.recipient)
    member.put(b"new")
    await loop.archive()
    assert built(await loop.plan("latest")) == {b"old", b"new"}
    assert loop.status.recoverable_from >= loop.backups[-1].time and loop.status.locked_backups == 1
    assert "No key" in loop.condition.message and "BackupsLocked" in dict(loop.events)


async def test_a_point_that_the_log_covers_does_not_wait_for_the_rest(start, member, monkeypatch):
    loop = start(member)
    await loop.back_up()
    revision = member.put(b"key")
    await loop.archive()
    time = CLOCK.now()
    member.put(b"later")
    await loop.archive()
    monkeypatch.setattr(changelog, "catch_up", lambda _: pytest.fail("it waits"))
    for point in (f"rev:{revision}", time.isoformat()):
        assert (await loop.plan(point)).revision == revision


async def test_a_backup_that_is_not_listed_has_not_succeeded(start, member, minio, location):
    with s3.proxy(minio) as front:
        # The store accepts the manifest, and loses it.
        front.rule = lambda request: (200, "") if request.command == "PUT" and ".json" in request.path else None
        loop = start(member, continuous=False)
        settings = replace(location.store.settings, endpoint=front.endpoint)
        loop.location = replace(location, store=replace(location.store, settings=settings))
        loop.raw["metadata"]["annotations"]["etcd.aenix.io/backup"] = "now"
        await loop.run()
    assert (loop.condition.reason, loop.status.last_name) == ("BackupFailed", "")
    assert "BackedUp" not in dict(loop.events)
    assert "does not list it" in loop.condition.message


async def test_a_request_that_failed_stops_showing_once_the_store_is_back(start, member, minio, location):
    with s3.proxy(minio) as front:
        loop = start(member, continuous=False)
        settings = replace(location.store.settings, endpoint=front.endpoint)
        loop.location = replace(location, store=replace(location.store, settings=settings))
        good = await loop.back_up()
        usual = front.rule
        front.rule = lambda request: (403, "") if request.command in ("PUT", "POST") else None
        assert await loop.back_up() == good
        assert loop.condition.reason == "BackupFailed"
        front.rule = usual
        await loop.until(lambda: loop.condition.reason == "BackedUp", patience=15)
        await loop.run()
        assert [backup.reason for backup in loop.backups] == ["request", "retry"]
    assert not loop.status.last_error


@pytest.mark.parametrize("has_certificate", [True, False])
async def test_without_a_quorum_the_certificate_logs_in_or_the_snapshot_is_refused(
    start, tmp_path, location, has_certificate
):
    ca, port = pki.authority("ca"), free_ports(1)[0]
    for name, text in ca.issue("etcd", ["localhost"]).secret(ca).items():
        (tmp_path / name).write_text(text)
    tls = [f"--cert-file={tmp_path}/tls.crt", f"--key-file={tmp_path}/tls.key", f"--trusted-ca-file={tmp_path}/ca.crt"]
    with etcd_cluster(tmp_path / "source", flags=[*tls, "--client-cert-auth"]) as (member,):
        member.flags.append(f"--listen-client-urls=http://{member.address},https://127.0.0.1:{port}")
        member.restart()
        lock(member)
        login = [("token", member.auth.Authenticate(rpc.AuthenticateRequest(name="root", password="secret")).token)]
        member.lose_quorum(login)
        if has_certificate:
            member.endpoint = Endpoint(f"127.0.0.1:{port}", "localhost")
        access = ca.issue("root").access(ca) if has_certificate else Access()
        loop = start(member, continuous=False, access=replace(access, password="secret"))
        loop.raw["status"]["ready"] = False
        with (
            nullcontext()
            if has_certificate
            else pytest.raises(BackupRefused, match=r"only with a quorum.*restore latest")
        ):
            assert (await take_snapshot(loop.context(), location, "safety", ())).revision == 1


async def test_a_revision_from_an_outage_of_the_controller_never_gets_later_users_unsaid(start, member, built):
    loop = start(member)
    member.auth.UserAdd(rpc.AuthUserAddRequest(name="then", password="x"))
    await loop.back_up()
    await loop.stop()
    revision = member.put(b"wanted")
    member.put(b"later")
    member.auth.UserDelete(rpc.AuthUserDeleteRequest(name="then"))
    await loop.until(lambda: loop.backups[-1].reason == "auth")
    await loop.archive()
    with pytest.raises(BackupRefused, match="cannot tell"):
        await loop.plan(f"rev:{revision}")
    found = await loop.plan(f"rev:{revision} --accept-loss")
    assert built(found, b"authUsers") == {b"then"} and "cannot tell" in found.caveat


async def test_a_log_that_cannot_be_compared_goes_on_from_its_new_snapshot(start, member):
    loop = start(member)
    member.put(b"shared")
    await loop.back_up()
    await loop.archive()
    await loop.stop()
    put_back = member.copy_volume()
    await loop.run()
    member.put(b"abandoned")
    await loop.archive()
    await loop.stop()
    put_back()
    member.compact(member.put(b"live"))
    between = member.put(b"before the snapshot")
    member.put(b"also before it")
    first = loop.status.timeline
    await loop.until(lambda: loop.backups[-1].timeline != first)
    await loop.archive()
    with pytest.raises(BackupRefused, match="do not cover"):
        await loop.plan(f"rev:{between}")


async def test_retention_that_is_corrected_during_a_backup_counts(start, member, monkeypatch):
    loop = start(member, continuous=False)
    await loop.back_up()
    loop.raw["spec"]["backup"]["retention"] = {"keepLast": 1}

    async def corrected_meanwhile(ctx, *arguments):
        loop.raw["spec"]["backup"]["retention"] = {"keepLast": 100}
        loop.raw["metadata"]["generation"] += 1
        ctx.cluster = Cluster(loop.raw)
        return await take_snapshot(ctx, *arguments)

    monkeypatch.setattr("controllers.backup_schedule.snapshots.act.take_snapshot", corrected_meanwhile)
    await loop.back_up()
    assert len(loop.backups) == 2


async def test_a_time_at_which_the_controller_was_down_is_refused_and_one_before_it_is_not(start, member, built):
    loop = start(member)
    await loop.back_up()
    before = member.put(b"before")
    await loop.archive()
    watched = CLOCK.now()
    await loop.stop()
    member.put(b"during")
    unwatched = CLOCK.now()
    member.put(b"later")
    await loop.until(lambda: loop.is_archiving)
    await loop.archive()
    with pytest.raises(BackupRefused, match=f"not being kept; nearest: rev:{before} .* and rev:{before + 1}"):
        await loop.plan(unwatched.isoformat())
    assert built(await loop.plan(watched.isoformat())) == {b"before"}
    assert built(await loop.plan(CLOCK.now().isoformat())) == {b"before", b"during", b"later"}


@pytest.mark.parametrize("token", ["etcd-cluster", "another"])
async def test_the_manuals_whole_restore_of_an_external_etcd_begins_a_timeline(start, member, built, tmp_path, token):
    loop = start(member)
    await loop.back_up()
    good = member.put(b"good")
    member.put(b"damage")
    await loop.archive()
    build(await loop.plan(f"rev:{good}"), point := tmp_path / "point.db", DOWNLOADS, for_operator=False)
    restore = [member.binaries / "etcdutl", "snapshot", "restore", point, f"--data-dir={member.data_dir}"]
    restore += [f"--name={member.name}", f"--initial-advertise-peer-urls={member.peer_url}"]
    restore += [f"--initial-cluster={member.name}={member.peer_url}", f"--initial-cluster-token={token}"]
    restore += ["--bump-revision=1000000000", "--mark-compacted"]
    member.restart(lambda: (shutil.rmtree(member.data_dir), subprocess.run(restore, check=True, capture_output=True)))
    member.put(b"after")
    with pytest.raises(BackupRefused, match="the change log has not reached"):
        plan(loop.location, CLOCK.now().isoformat())

    first = loop.status.timeline
    await loop.until(lambda: loop.status.timeline != first and loop.is_archiving)
    member.put(b"logged")
    await loop.archive()
    assert built(plan(loop.location)) == {b"good", b"after", b"logged", b""}  # the bump is a record without a key
    assert built(await loop.plan(f"latest --timeline={first}")) == {b"good", b"damage"}


@pytest.mark.parametrize("part", ["/", "/changes/", "/snapshots/"])
async def test_what_goes_missing_from_the_bucket_is_reported_and_made_good(start, member, built, location, part):
    loop = start(member)
    await loop.back_up()
    keys = write(member, b"key", 3)
    await loop.archive()
    await loop.relist()
    assert loop.condition.holds
    for entry in [entry for entry in location.store.scan(location.root) if part in entry.key]:
        location.store.delete(entry.key)
    await loop.relist()
    await loop.until(lambda: loop.is_archiving)
    await loop.archive()
    assert loop.condition.reason == "BackupsLost" and built(plan(location)) == keys
    await loop.back_up()
    assert loop.condition.holds


@pytest.mark.parametrize("minor", ["3.5", "3.6", "3.7"])
@pytest.mark.parametrize("compacts", [False, True])
async def test_a_seal_has_every_acknowledged_write_without_a_change_log(start, built, tmp_path, minor, compacts):
    def keep_writing():
        with suppress(grpc.RpcError):
            while True:
                member.put(key := b"%d" % len(acknowledged))
                acknowledged.add(key)

    with etcd_cluster(tmp_path / "source", minor) as (member,):
        loop, acknowledged = start(member, continuous=False), write(member, b"first", 1)
        await loop.back_up()
        acknowledged |= write(member, b"then", 3)
        if compacts:
            member.compact(member.revision())
        writing = asyncio.create_task(asyncio.to_thread(keep_writing))
        seal = await loop.seal("restore")
        await writing
        assert seal.revision == member.revision() and member.contents()
    wanted = plan(loop.location, seal.point, "3.7")
    assert built(wanted) == acknowledged and not built(wanted, b"alarm")


async def test_a_seal_says_nothing_of_the_time_after_waking(start, member):
    loop = start(member)
    sealed = (await loop.back_up()).timeline
    await loop.seal("hibernation")
    await loop.stop()
    await Client(member.endpoint, GRPC).disarm(FENCE)
    member.put(b"woken")
    time = CLOCK.now().isoformat()
    with pytest.raises(BackupError, match="waiting for the change log"):
        await loop.plan(time)
    assert (await loop.back_up()).timeline != sealed
    with pytest.raises(BackupRefused, match="do not cover"):
        await loop.plan(time)


async def test_a_member_that_lags_does_not_replace_a_history_in_format_1(start, member, location):
    put_back = member.copy_volume()
    write(member, b"acknowledged", 5)
    elsewhere, store = replace(location, root="elsewhere/"), location.store
    backup = back_up(member, elsewhere)
    old = Manifest1(**backup.model_dump(exclude={"format", "timeline"}), epoch=EPOCH, lineage=LINEAGE)
    store.put(location.key(old), store.get(elsewhere.key(backup), 2**26))
    store.put(location.manifest_key(old), old.dump())
    put_back()
    member.lose_quorum()
    loop = start(member, continuous=False)
    loop.raw["status"]["ready"] = False
    with pytest.raises(BackupError, match="behind the backups"):
        await take_snapshot(loop.context(), location, "request", ())
    assert list(location.catalog().timelines) == [EPOCH]


async def test_members_agree_on_nospace_once_the_fence_is_lifted(tmp_path):
    with etcd_cluster(tmp_path, "3.5", size=3, flags=["--quota-backend-bytes=1200000"]) as members:
        first, _, last = members
        with pytest.raises(grpc.RpcError, match="space exceeded"):
            first.put(b"large", b"x" * 1_300_000)
        client = Client(first.endpoint, GRPC)
        await client.fence()
        await client.disarm(FENCE)
        assert last.serves() and last.maintenance.Hash(rpc.HashRequest())  # it has saved all that, and replays nothing
        last.restart()
        revision = first.put(b"small")
        assert last.revision() == revision
