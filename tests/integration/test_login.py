"""Root's login on a real etcd: what the operator sees of it, how it changes it, and the login of new data."""

from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import replace
from itertools import count
from unittest.mock import Mock

import grpc
import pytest
from aetcd import rpc
from aetcd.rpc import auth_pb2, rpc_pb2

from backup.restore.login import add_login, login_for
from common.api.cluster import Cluster
from common.etcd.channels import GRPC, GrpcChannel, sync_channel
from common.etcd.client import Client
from common.etcd.endpoint import Endpoint
from common.etcd.errors import EtcdError, LoginRefused
from common.etcd.target import Probe
from common.etcd.users import WantedUser
from common.system import RANDOMNESS
from controllers.cluster.observe.login import ask_login
from controllers.cluster.plan.state import Login
from controllers.cluster.security.login.calls import set_auth, set_root_password
from controllers.cluster.security.users.observe import observed_users
from controllers.cluster.security.users.plan import changes
from controllers.runtime.context import Context
from tests.support import pki
from tests.support.etcd import closed_member, etcd_cluster
from tests.support.ports import ports
from tests.support.waiting import until

CA = pki.authority("ca")
ROOT, SERVER = CA.issue("root"), CA.issue("etcd", ["etcd"])
NOBODY = CA.issue("nobody")
"""No user has this name, so its holder has no more rights than a password gives it."""
USERS = {
    "app": WantedUser(
        {(b"/c/", b"/c0"): "WRITE", (b"/a/", b"/a0"): "READWRITE", (b"/b/key", b""): "READ", (b"/d", b"\0"): "READ"},
        "pässword",
    ),
    "by-certificate": WantedUser({(b"/b/", b"/b0"): "READWRITE"}, ""),
    "unreadable": WantedUser({(b"/a/", b"/a0"): "READ"}, None),
}


class Killed(BaseException):
    pass


async def auth(client, method, **fields):
    request, reply = (getattr(rpc_pb2, f"Auth{method.removeprefix('Auth')}{part}") for part in ("Request", "Response"))
    return await client.call(request(**fields), reply)


@pytest.fixture(params=["3.5", "3.6", "3.7"])
def version(request):
    return request.param


@asynccontextmanager
async def root_at(directory, version, snapshot=None):
    """A client with root's certificate."""

    async def serves():
        with suppress(EtcdError):
            return await client.peers()

    with closed_member(directory, version, SERVER.secret(CA), snapshot) as member:
        client = Client(Endpoint(member.address, "etcd", ROOT.access(CA)), GRPC)
        await until(serves)
        yield client


@pytest.fixture
async def by_certificate(version, tmp_path):
    async with root_at(tmp_path, version) as client:
        yield client


@pytest.fixture
def empty(version, tmp_path):
    """The database of an etcd that has never been written to."""
    with etcd_cluster(tmp_path / "empty", version) as (member,):
        member.process.terminate()
        member.process.wait()
    return member.data_dir / "member/snap/db"


async def make_root_without_password(client, enable=True):
    await set_auth(client, False, RANDOMNESS)
    with suppress(EtcdError):
        await auth(client, "UserDelete", name="root")
    await auth(client, "UserAdd", name="root", options=auth_pb2.UserAddOptions(no_password=True))
    await auth(client, "UserGrantRole", user="root", role="root")
    if enable:
        await auth(client, "AuthEnable")


def like(client, pair=ROOT, password="", former=()):
    access = replace(pair.access(CA), password=password, former_passwords=former)
    return Client(replace(client.endpoint, access=access), GRPC)


async def seen(client):
    """By a new process."""
    body = {"metadata": {"name": "main", "namespace": "a", "generation": 1}, "status": {"record": {"auth": True}}}
    cluster = Cluster(body | {"spec": {"security": {"enableAuth": True}}})
    context = Context(cluster, None, None, ports(Mock()), None, None, {})
    return await ask_login(context, cluster.status.record, [Probe("main-0", client, peers=())])


async def rights(client, name="", password=""):
    """What a login can really do. Without a name, the certificate is the login."""
    found = set()
    with suppress(LoginRefused):
        login = (("token", await client.log_in(name, password)),) if name else ()
        for prefix in "abcd":
            key = f"/{prefix}/key".encode()
            for verb, request in (("read", rpc.RangeRequest(key=key)), ("write", rpc.PutRequest(key=key))):
                with suppress(LoginRefused):
                    reply = rpc.RangeResponse if verb == "read" else rpc.PutResponse
                    await client.channel.call(request, reply, 5, login)
                    found.add(f"{verb} {prefix}")
    return found


@contextmanager
def killed_after(calls):
    real, made = GrpcChannel.call, count()

    async def call(*arguments):
        if next(made) == calls:
            raise Killed
        return await real(*arguments)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(GrpcChannel, "call", call)
        yield


async def test_the_operator_sees_which_password_root_has_and_gives_it_the_newest(by_certificate):
    assert await seen(by_certificate) == Login(False)
    await set_auth(like(by_certificate, password="old"), True, RANDOMNESS)
    assert await seen(by_certificate) == Login(True, "")
    assert await seen(like(by_certificate, password="new")) == Login(True, "unknown")

    client = like(by_certificate, NOBODY, "new", ("never set", "old"))
    assert await seen(client) == Login(True, "former")
    await set_root_password(client, client.endpoint.access.password)
    assert await seen(client) == Login(True, "newest")
    assert not await rights(client, "root", "old")


async def test_a_root_that_was_made_without_a_password_gets_one_only_while_authentication_is_off(by_certificate):
    await make_root_without_password(by_certificate)
    await auth(by_certificate, "UserAdd", name="app", password="kept")
    client = like(by_certificate, password="new")
    assert await seen(client) == Login(True, "impossible")
    await set_auth(client, False, RANDOMNESS)
    await set_auth(client, True, RANDOMNESS)
    assert await seen(client) == Login(True, "newest")
    assert await client.log_in("app", "kept")


async def test_a_root_that_the_operator_made_for_a_certificate_can_be_given_a_password(by_certificate):
    await set_auth(by_certificate, True, RANDOMNESS)
    client = like(by_certificate, password="new")
    assert await seen(client) == Login(True, "unknown")
    await set_root_password(client, client.endpoint.access.password)
    assert await seen(client) == Login(True, "newest")


@pytest.mark.parametrize("password", ["new", ""], ids=["the Secret stays", "the Secret is taken back"])
async def test_a_successor_turns_authentication_on_from_any_point(by_certificate, password):
    for calls in count():
        await make_root_without_password(by_certificate, enable=False)
        with suppress(Killed), killed_after(calls):
            await set_auth(like(by_certificate, password="new"), True, RANDOMNESS)
            break
        successor = like(by_certificate, password=password)
        await set_auth(successor, True, RANDOMNESS)
        assert await seen(successor) == Login(True, password and "newest")
        assert len(await rights(by_certificate)) == 8
    assert calls > 5


def test_new_data_refuses_its_very_first_request_without_a_login(version, empty, tmp_path):
    locked = add_login(empty, login_for(ROOT.access(CA), "id", True), tmp_path / "locked")
    with (
        closed_member(tmp_path / "new", version, SERVER.secret(CA), locked) as member,
        sync_channel(Endpoint(member.address, "etcd", NOBODY.access(CA))) as channel,
        pytest.raises(grpc.RpcError, match="permission denied"),
    ):
        rpc.KVStub(channel).Range(rpc.RangeRequest(key=b"key"), timeout=30, wait_for_ready=True)


async def test_new_data_has_todays_users_with_exactly_their_rights(version, empty, tmp_path):
    login = login_for(replace(ROOT.access(CA), password="secret"), "id", True, USERS)
    async with root_at(tmp_path / "new", version, add_login(empty, login, tmp_path / "locked")) as root:
        nobody = like(root, NOBODY)
        assert not await rights(nobody)
        assert len(await rights(root)) == len(await rights(nobody, "root", "secret")) == 8
        assert await rights(nobody, "app", "pässword") == {"read a", "write a", "read b", "write c", "read d"}
        assert await rights(like(root, CA.issue("by-certificate"))) == {"read b", "write b"}
        assert not await rights(like(root, CA.issue("unreadable")))
        for name in ("root", *USERS):
            assert not await rights(nobody, name, "wrong") and not await rights(nobody, name, "")

        # The users' loop finds nothing to do, and etcd can change what was written for it.
        for name, user in (await observed_users(root, USERS, {"root"})).items():
            assert not list(changes(name, USERS[name], user))
        await auth(root, "RoleRevokePermission", role="etcd-operator:app", key=b"/b/key")
        wider = auth_pb2.Permission(permType="READWRITE", key=b"/c/", range_end=b"/c0")
        await auth(root, "RoleGrantPermission", name="etcd-operator:app", perm=wider)
        assert len((await auth(root, "RoleGet", role="etcd-operator:app")).perm) == 3
        assert await rights(nobody, "app", "pässword") == {"read a", "write a", "read c", "write c", "read d"}


async def test_the_root_of_new_data_has_no_password_until_it_is_given_one(version, empty, tmp_path):
    locked = add_login(empty, login_for(ROOT.access(CA), "id", True), tmp_path / "locked")
    async with root_at(tmp_path / "new", version, locked) as root:
        for guess in ("", "!"):
            assert not await rights(like(root, NOBODY), "root", guess)
        client = like(root, password="later")
        assert await seen(client) == Login(True, "unknown")
        await set_root_password(client, client.endpoint.access.password)
        assert len(await rights(like(root, NOBODY), "root", "later")) == 8

        await set_auth(root, False, RANDOMNESS)
        await set_auth(root, True, RANDOMNESS)
        assert await seen(client) == Login(True, "newest")
