"""What the Job of a key restore does to a real etcd, from a real bucket."""

import json
import shlex
from contextlib import nullcontext, suppress
from itertools import count
from unittest.mock import AsyncMock, patch

import pytest
from aetcd import rpc

from backup.catalog.resolution import resolve
from backup.catalog.succession import Identity
from backup.restore.keys import writer
from backup.restore.keys.run import JobPorts, restore_keys
from backup.restore.plan import KeyTarget
from backup.store.s3.downloads import DOWNLOADS
from cli.plugin import restore_keys as command
from cli.plugin.arguments import Target
from cli.plugin.preview import Stored
from cli.plugin.session import Session
from common.etcd import ranges
from common.etcd.channels import GRPC
from common.etcd.client import Client
from common.etcd.errors import EtcdError
from common.system import CLOCK
from tests.support.backups import archiving, back_up, plan
from tests.support.etcd import etcd_cluster
from tests.support.plugin import plugin
from tests.unit.cli.plugin.test_stories import cluster


class Killed(BaseException):
    pass


def prepared(member, location, point, room=None, **choice):
    """As the backup controller does it."""
    request = json.dumps({"point": point, "prefixes": ["/a/"]} | choice)
    found = plan(location, back_up(member, location, reason="safety").name)
    cluster_id = member.maintenance.Status(rpc.StatusRequest()).header.cluster_id
    target = KeyTarget(request=request, found=found, cluster_id=cluster_id, room=room, addresses=(member.address,))
    return plan(location, point).model_copy(update={"target": target})


async def run(wanted, directory):
    (directory := directory / f"attempt-{len(list(directory.iterdir()))}").mkdir()
    return await restore_keys(wanted.unpack(wanted.pack()), directory, JobPorts(CLOCK, DOWNLOADS, GRPC), lambda _: None)


def values(member):
    return {kv.key: kv.value for kv in member.contents()}


def numbers(result):
    assert not result.error
    return result.counts.model_dump(exclude={"revision", "total", "is_complete"}, exclude_defaults=True)


@pytest.fixture
def accident(member, location):
    """The point, after which one key under /a/ was deleted, one changed, one made and one left as it was."""
    for key in (b"/a/gone", b"/a/changed", b"/a/same", b"/a/x/\xff", b"/a", b"/b/other"):
        member.put(key, b"old")
    member.put(b"/a/empty")
    point = back_up(member, location).name
    for key in (b"/a/gone", b"/a/empty", b"/a/x/\xff", b"/a"):
        member.delete(key)
    for key in (b"/a/changed", b"/a/new", b"/b/other"):
        member.put(key, b"new")
    return point


@pytest.mark.parametrize(
    ("choice", "written", "counts"),
    [
        (
            {},
            {b"/a/gone", b"/a/empty", b"/a/x/\xff", b"/a/changed", b"/a/new"},
            {"put": 4, "deleted": 1, "unchanged": 1},
        ),
        ({"onlyMissing": True}, {b"/a/gone", b"/a/empty", b"/a/x/\xff"}, {"put": 3, "unchanged": 2}),
        ({"match": "*n*e*"}, {b"/a/gone", b"/a/changed", b"/a/new"}, {"put": 2, "deleted": 1}),
        ({"match": ["*/gone", r"*/\xff"]}, {b"/a/gone", b"/a/x/\xff"}, {"put": 2}),
        ({"prefixes": ["/c/", "/a/x", "/a/x/"]}, {b"/a/x/\xff"}, {"put": 1}),
        ({"prefixes": [], "keys": ["/a", "/a/ne", "/a/changed"]}, {b"/a", b"/a/changed"}, {"put": 2}),
        ({"match": "*/new", "keys": [r"/a/x/\xff"]}, {b"/a/new", b"/a/x/\xff"}, {"put": 1, "deleted": 1}),
    ],
)
async def test_only_the_chosen_keys_are_written_and_the_undo_undoes_it(
    member, location, tmp_path, accident, choice, written, counts
):
    before, revision = values(member), member.revision()
    then = {kv.key: kv.value for kv in member.contents(8)}
    wanted = prepared(member, location, accident, **choice)
    assert numbers(await run(wanted, tmp_path)) == counts
    kept = {key: value for key, value in before.items() if key not in written}
    assert values(member) == kept | {key: then[key] for key in written & then.keys()}
    assert {kv.key for kv in member.contents() if kv.mod_revision > revision} <= written

    undo = prepared(member, location, wanted.target.found.backup, **choice | {"onlyMissing": False})
    assert numbers(await run(undo, tmp_path)) and values(member) == before


async def test_what_a_client_changes_meanwhile_is_left_alone_also_after_a_compaction(
    member, location, tmp_path, accident
):
    member.put(b"/a/same", b"new")
    wanted = prepared(member, location, accident)
    for key in (b"/a/gone", b"/a/new"):
        member.put(key, b"client")
    member.compact(member.delete(b"/a/same"))
    result = await run(wanted, tmp_path)
    assert numbers(result) == {"put": 3, "conflicts": 3, "examples": ["/a/new", "/a/same", "/a/gone"]}
    found = values(member)
    assert (found[b"/a/gone"], found[b"/a/new"], found.get(b"/a/same")) == (b"client", b"client", None)


def again(wanted):
    return wanted.model_copy(update={"target": wanted.target.model_copy(update={"is_retry": True})})


async def test_a_second_attempt_does_not_put_back_what_a_client_has_deleted_since(member, location, tmp_path, accident):
    wanted = prepared(member, location, accident)
    await run(wanted, tmp_path)
    deleted = member.delete(b"/a/gone")
    counts = numbers(await run(wanted, tmp_path))  # the controller need not know that it is the second
    assert counts == {"put": 3, "deleted": 1, "unchanged": 1, "conflicts": 1, "examples": ["/a/gone"]}

    member.compact(deleted)
    result = await run(again(wanted), tmp_path)
    assert result.final and "cannot tell whether clients have deleted" in result.error
    assert b"/a/gone" not in values(member)


async def test_a_write_whose_answer_is_lost_is_not_made_again_after_a_clients_delete(
    member, location, tmp_path, accident, monkeypatch
):
    async def call(client, request, *rest):
        reply = await real(client, request, *rest)
        if isinstance(request, rpc.TxnRequest):
            monkeypatch.undo()
            member.delete(b"/a/gone")
            raise EtcdError("Txn: no answer")
        return reply

    wanted = prepared(member, location, accident)
    real = Client.call
    monkeypatch.setattr(Client, "call", call)
    assert numbers(await run(wanted, tmp_path))["examples"] == ["/a/gone"]
    assert b"/a/gone" not in values(member)


async def test_keys_come_back_in_the_order_of_their_creation(member, location, tmp_path, monkeypatch):
    for key in (b"/a/owner", b"/a/child", b"/a/owner"):
        member.put(key)
    point = back_up(member, location).name
    member.delete(b"/a/", b"/a0")
    monkeypatch.setattr(writer, "_BATCH_KEYS", 1)
    await run(prepared(member, location, point), tmp_path)
    child, owner = member.contents()
    assert owner.mod_revision < child.mod_revision


async def test_a_point_in_the_log_is_restored_and_no_key_outlives_its_lease(member, location, tmp_path):
    back_up(member, location, continuous=True)
    alive, ended, ending = (member.leases.LeaseGrant(rpc.LeaseGrantRequest(TTL=600)).ID for _ in range(3))
    with archiving([member], location) as archiver:
        for key, lease in ((b"/a/alive", alive), (b"/a/ended", ended), (b"/a/ending", ending), (b"/a/deleted", 0)):
            member.put(key, b"old", lease)
        point = member.delete(b"/a/deleted")
        archiver.catch_up(member.delete(b"/a/", b"/a0"))
    member.leases.LeaseRevoke(rpc.LeaseRevokeRequest(ID=ended))
    transaction = writer._together

    def just_before_the_write(request, writes):
        if any(write.lease == ending for write in writes):
            member.leases.LeaseRevoke(rpc.LeaseRevokeRequest(ID=ending))
        return transaction(request, writes)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(writer, "_together", just_before_the_write)
        wanted = prepared(member, location, f"rev:{point}", leased=True)
        assert numbers(await run(wanted, tmp_path)) == {"put": 1, "expired": 2}
    assert [(kv.key, kv.lease) for kv in member.contents()] == [(b"/a/alive", alive)]


@pytest.fixture
def locks(member, location):
    """The point, after which a lock was released, one was taken, and two keys gained and lost a lease."""
    session = member.leases.LeaseGrant(rpc.LeaseGrantRequest(TTL=600)).ID
    for key, lease in ((b"/a/released", session), (b"/a/lost", session), (b"/a/gained", 0), (b"/a/plain", 0)):
        member.put(key, b"old", lease)
    point = back_up(member, location).name
    member.delete(b"/a/released")
    for key, lease in ((b"/a/held", session), (b"/a/lost", 0), (b"/a/gained", session), (b"/a/plain", 0)):
        member.put(key, b"new", lease)
    return point


async def test_keys_that_have_or_had_a_lease_are_left_alone_and_counted(member, location, tmp_path, locks):
    before = values(member)
    result = await run(prepared(member, location, locks), tmp_path)
    assert values(member) == before | {b"/a/plain": b"old"}
    assert numbers(result) == {"put": 1, "leased": 4}


@pytest.mark.parametrize("leased", [False, True])
async def test_undoing_the_revocation_of_a_lease_fails_plainly(member, location, tmp_path, leased):
    lease = member.leases.LeaseGrant(rpc.LeaseGrantRequest(TTL=600)).ID
    member.put(b"/a/key", b"old", lease)
    point = back_up(member, location).name
    member.leases.LeaseRevoke(rpc.LeaseRevokeRequest(ID=lease))
    result = await run(prepared(member, location, point, **({"leased": True} if leased else {})), tmp_path)
    assert "ended or were revoked" in result.error
    assert (result.final, result.counts.expired, values(member)) == (True, 1, {})


async def test_a_key_that_etcd_refuses_holds_up_no_other(member, location, tmp_path):
    # The names are as long in the Job's result as names can be, and Kubernetes cuts that at 4096 bytes.
    large = [f"/a/{'🔑' * 200}{number}".encode() for number in range(12)]
    for key in large:
        member.put(key, b"x" * 20_000)
    member.put(b"/a/small", b"old")
    point = back_up(member, location).name
    member.delete(b"/a/", b"/a0")
    for key in large:
        member.put(key + b"-new")
    member.flags.append("--max-request-bytes=10000")
    member.restart()
    wanted = prepared(member, location, point)
    for key in large:
        member.put(key + b"-new", b"client")
    result = await run(wanted, tmp_path)
    assert values(member).get(b"/a/small") == b"old"
    assert result.final and "12 keys" in result.error and "max-request-bytes" in result.error
    assert len(result.dump()) < 4096


@pytest.fixture
def through_the_plugin(member, location, tmp_path, monkeypatch):
    """Runs `kubectl etcd restore` on the member, and returns the Job's result. `meanwhile` runs before the "y"."""
    results = []
    session = Session(Target("main", "team", "", "", None), "test", None, cluster())
    session.refresh = AsyncMock(side_effect=lambda: session.cluster)

    async def stored_point(session, text, keys_only):
        return Stored(text, location, resolve(text, location.catalog(), Identity(), CLOCK.now()))

    async def send(request, session, value, *_):
        choice = {"prefixes": []} | json.loads(value)
        wanted = prepared(member, location, choice.pop("point"), **choice)
        results.append(await run(wanted, tmp_path))
        counts = results[-1].counts.model_dump()
        session.cluster = cluster(restoreKeys=counts | {"phase": "Succeeded", "undo": wanted.target.found.backup})
        return True

    async def restore(words, meanwhile=lambda: None):
        def agrees(question):
            meanwhile()
            return True

        monkeypatch.setattr(command, "agrees", agrees)
        with patch("cli.plugin.session.run") as started:
            plugin(*words)
        _, work, *arguments = started.call_args.args
        await work(session, *arguments)
        return results[-1]

    monkeypatch.setattr(command, "stored_point", stored_point)
    monkeypatch.setattr(command, "connected", lambda _: nullcontext(Client(member.endpoint, GRPC)))
    monkeypatch.setattr(command.Request, "send", send)
    return restore


async def test_only_what_the_preview_showed_is_changed(member, accident, through_the_plugin):
    member.put(b"/a/same", b"old")

    def meanwhile():
        member.put(b"/a/created", b"client")
        member.put(b"/a/changed", b"client")
        member.delete(b"/a/same")

    result = await through_the_plugin(["restore", "main", accident, "--prefix=/a/"], meanwhile)
    found = {key: value for key, value in values(member).items() if key.startswith(b"/a/")}
    restored = {b"/a/gone": b"old", b"/a/empty": b"", b"/a/x/\xff": b"old"}
    assert found == restored | {b"/a/created": b"client", b"/a/changed": b"client"}
    assert sorted(result.counts.examples) == ["/a/changed", "/a/created", "/a/same"]


async def test_a_compaction_that_hides_a_deletion_after_the_preview_stops_the_restore(
    member, accident, through_the_plugin
):
    def meanwhile():
        member.delete(b"/a/same")
        member.compact(member.put(b"/b/other"))

    revision = member.revision()
    result = await through_the_plugin(["restore", "main", accident, "--prefix=/a/"], meanwhile)
    assert member.revision() == revision + 2
    assert result.final and "compacted" in result.error


async def test_a_preview_that_is_sent_to_a_file_has_no_colour(accident, through_the_plugin, capsys, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("NO_COLOR", "")
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    await through_the_plugin(["restore", "main", accident, "--key=/a/changed", "--diff", "--yes"])
    assert "\n-new\n+old\n" in capsys.readouterr().err


async def test_the_preview_warns_of_an_object_that_would_be_deleted_again(member, location, through_the_plugin, capsys):
    metadata = {"uid": "1", "deletionTimestamp": "2030-01-01T00:00:00Z"}
    member.put(b"/a/object", json.dumps({"apiVersion": "v1", "metadata": metadata}).encode())
    point = back_up(member, location).name
    member.delete(b"/a/object")
    await through_the_plugin(["restore", "main", point, "--key=/a/object"])
    assert "already deleting 1 of these objects" in capsys.readouterr().err


@pytest.mark.parametrize(
    "options",
    [
        ["--prefix=/a/"],
        ["--prefix=/a/", "--leased"],
        ["--key=/a/held", "--key=/a/released", "--leased"],
        ["--key=/a/released", "--leased", "--only-missing"],
        ["--key=/a/plain", "--prefix=/a/", "--match=*/lost", "--leased"],
    ],
)
async def test_the_printed_undo_undoes_it(member, locks, through_the_plugin, capsys, options):
    def state():
        return [(kv.key, kv.value, kv.lease) for kv in member.contents()]

    before = state()
    await through_the_plugin(["restore", "main", locks, *options])
    assert state() != before
    undo = capsys.readouterr().err.rpartition(": kubectl etcd ")[2]
    await through_the_plugin(shlex.split(undo))
    assert state() == before


@pytest.mark.parametrize("version", ["3.5", "3.7"])
async def test_an_attempt_that_is_killed_anywhere_is_finished_by_the_next(version, location, tmp_path, monkeypatch):
    with etcd_cluster(tmp_path / "source", version, flags=["--max-txn-ops=4"]) as (member,):
        for number in range(7):
            member.put(b"/a/%d" % number, b"old")
        point, then = back_up(member, location).name, values(member)
        member.delete(b"/a/", b"/a0")
        member.put(b"/a/new")
        wanted, call = prepared(member, location, point), Client.call
        for calls in count():
            made = count()

            async def dying(*arguments, made=made, calls=calls):
                reply = await call(*arguments)
                if next(made) == calls:
                    raise Killed
                return reply

            monkeypatch.setattr(Client, "call", dying)
            with suppress(Killed):
                result = await run(wanted, tmp_path)
                break
        assert calls > 3 and numbers(result) == {"put": 7, "deleted": 1}
        assert values(member) == then and {kv.version for kv in member.contents()} == {1}


@pytest.mark.parametrize(("change", "cause"), [({"room": 500}, "quota has room"), ({"cluster_id": 1}, "replaced")])
async def test_nothing_is_written_without_room_or_to_other_data(member, location, tmp_path, accident, change, cause):
    wanted, revision = prepared(member, location, accident), member.revision()
    result = await run(wanted.model_copy(update={"target": wanted.target.model_copy(update=change)}), tmp_path)
    assert cause in result.error and result.final and member.revision() == revision


async def test_paging_reads_each_key_once_and_makes_etcd_count_far_fewer_than_plain_pages_would(member, monkeypatch):
    keys = sorted(
        {b"/registry/pods/%x" % (n * 2654435761 % 2**32) for n in range(12_000)} | {b"\xff\xff", b"/z", b"\0"}
    )
    for start in range(0, len(keys), 125):
        puts = [rpc.RequestOp(request_put=rpc.PutRequest(key=key)) for key in keys[start : start + 125]]
        member.kv.Txn(rpc.TxnRequest(success=puts))
    call, counted = Client.call, []

    async def counting(*arguments):
        counted.append((reply := await call(*arguments)).count)
        return reply

    monkeypatch.setattr(Client, "call", counting)
    monkeypatch.setattr(ranges, "_MOST", 25)
    for prefix in (b"\xff", b"/registry/pods/a", b""):
        counted.clear()
        found = [kv.key async for page in ranges.pages(Client(member.endpoint, GRPC), prefix) for kv in page]
        assert found == [key for key in keys if key.startswith(prefix)]
    assert sum(counted) < len(keys) ** 2 / 25 / 2 / 8


async def test_the_preview_shows_the_values_only_when_asked(member, accident, through_the_plugin, capsys):
    words = ["restore", "main", accident, "--key=/a/changed", "--key=/a/gone"]
    await through_the_plugin(words)
    assert "+old" not in capsys.readouterr().err and values(member)[b"/a/changed"] == b"old"
    member.put(b"/a/changed", b"again")
    await through_the_plugin([*words, "--diff", "--dry-run"])
    assert "-again\n+old" in capsys.readouterr().out and values(member)[b"/a/changed"] == b"again"
    await through_the_plugin([*words, "--diff", "--yes"])
    assert "-again\n+old" in capsys.readouterr().err and values(member)[b"/a/changed"] == b"old"
