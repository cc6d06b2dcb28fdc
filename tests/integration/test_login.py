"""Root gets the password from its Secret, also if it was made without one, wherever the controller dies."""

from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from itertools import count
from unittest.mock import AsyncMock, Mock

import pytest
from aetcd import rpc
from aetcd.rpc import auth_pb2, rpc_pb2

from backup.restore.scratch import free_ports
from common.api.cluster import Cluster
from common.etcd.channels import GRPC, GrpcChannel
from common.etcd.client import Client, Clients
from common.etcd.endpoint import Endpoint
from common.etcd.errors import EtcdError
from common.etcd.target import Probe
from common.kube.credentials import CABundle, Credentials, KeyPair
from common.system import CLOCK, RANDOMNESS
from controllers.cluster.security.login.act import set_auth
from controllers.cluster.security.login.reconcile import reconcile
from controllers.runtime.context import Context
from tests.support import pki
from tests.support.etcd import Member
from tests.support.ports import ports
from tests.support.waiting import until

CA = pki.authority("ca")
ROOT, SERVER = CA.issue("root"), CA.issue("etcd", ["etcd"])


class Killed(BaseException):
    pass


async def auth(client, method, **fields):
    request, reply = (getattr(rpc_pb2, f"Auth{method.removeprefix('Auth')}{part}") for part in ("Request", "Response"))
    return await client.call(request(**fields), reply)


@pytest.fixture(params=["3.5", "3.6", "3.7"])
async def by_certificate(request, tmp_path):
    for name, text in SERVER.secret(CA).items():
        (tmp_path / name).write_text(text)
    member = Member(tmp_path, "m", request.param, free_ports(2))
    member.flags = [f"--{kind}-client-urls=https://{member.address}" for kind in ("listen", "advertise")]
    member.flags += [f"--cert-file={tmp_path}/tls.crt", f"--key-file={tmp_path}/tls.key", "--client-cert-auth"]
    member.flags += [f"--trusted-ca-file={tmp_path}/ca.crt", "--heartbeat-interval=10", "--election-timeout=100"]
    member.start()
    client = Client(Endpoint(member.address, "etcd", ROOT.access(CA)), GRPC)

    async def serves():
        with suppress(EtcdError):
            return await client.peers()

    try:
        await until(serves)
        yield client
    finally:
        member.kill()


async def make_root_without_password(client, enable=True):
    await set_auth(client, False, RANDOMNESS)
    with suppress(EtcdError):
        await auth(client, "UserDelete", name="root")
    await auth(client, "UserAdd", name="root", options=auth_pb2.UserAddOptions(no_password=True))
    await auth(client, "UserGrantRole", user="root", role="root")
    if enable:
        await auth(client, "AuthEnable")


def with_password(client, password):
    return Client(replace(client.endpoint, access=replace(client.endpoint.access, password=password)), GRPC)


def controller(client, password, enabled=True, pair=ROOT):
    """A new process."""
    spec = {"security": {"enableAuth": enabled, "rootPasswordSecret": "root" if password else ""}}
    cluster = Cluster(
        {"metadata": {"name": "main", "namespace": "a"}, "spec": spec, "status": {"record": {"auth": True}}}
    )
    context = Context(cluster, None, None, ports(Mock()), Clients(GRPC, CLOCK), None, {})
    trust, identity = CABundle("ca", "", "", CA.crt.encode()), KeyPair("client", pair.crt.encode(), pair.key.encode())
    context.credentials = AsyncMock(return_value=Credentials(None, None, identity, None, trust, trust, password))
    context.probe = AsyncMock(return_value=[Probe("main-0", with_password(client, password))])
    context.event, context.refresh, context.maintenance = AsyncMock(), AsyncMock(), lambda *_: nullcontext()
    return context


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


async def test_the_password_works_and_is_announced_once(by_certificate):
    await make_root_without_password(by_certificate)
    await auth(by_certificate, "UserAdd", name="app", password="kept")
    context = controller(by_certificate, "new")
    for _ in range(2):
        await reconcile(context)
    assert await with_password(by_certificate, "new").root_metadata()
    assert await by_certificate.call(rpc.AuthenticateRequest(name="app", password="kept"), rpc.AuthenticateResponse)
    assert [call.args[0] for call in context.event.mock_calls] == ["PasswordChanged"]


@pytest.mark.parametrize("password", ["new", ""], ids=["the Secret stays", "the Secret is taken back"])
async def test_a_successor_finishes_from_any_point(by_certificate, password):
    for calls in count():
        await make_root_without_password(by_certificate)
        with suppress(Killed), killed_after(calls):
            await reconcile(controller(by_certificate, "new"))
            break
        await auth(by_certificate, "UserList")  # root's certificate is never locked out
        await reconcile(controller(by_certificate, password))
        assert (await auth(by_certificate, "AuthStatus")).enabled
        assert not password or await with_password(by_certificate, password).root_metadata()
    assert calls > 5


async def test_turning_authentication_on_gives_the_password_to_a_root_that_has_none(by_certificate):
    await make_root_without_password(by_certificate, enable=False)
    await set_auth(client := with_password(by_certificate, "new"), True, RANDOMNESS)
    assert await client.root_metadata()


@pytest.mark.parametrize("by_certificate", ["3.6"], indirect=True)
@pytest.mark.parametrize("change", [{"enabled": False}, {"pair": CA.issue("stranger")}], ids=["unwanted", "no login"])
async def test_authentication_is_not_turned_back_on_if_that_would_be_wrong(by_certificate, change):
    await reconcile(controller(by_certificate, "", **change))
    assert not (await auth(by_certificate, "AuthStatus")).enabled


@pytest.mark.parametrize("by_certificate", ["3.6"], indirect=True)
async def test_authentication_ends_up_off_if_the_spec_drops_it_while_root_is_made_again(by_certificate):
    await make_root_without_password(by_certificate)
    context = controller(by_certificate, "new")
    changed = controller(by_certificate, "new", enabled=False).cluster
    context.refresh.side_effect = lambda: setattr(context, "cluster", changed)
    await reconcile(context)
    assert not (await auth(by_certificate, "AuthStatus")).enabled
