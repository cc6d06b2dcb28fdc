"""spec.security.users against a real etcd, wherever the controller dies."""

import asyncio
from contextlib import suppress
from itertools import count
from unittest.mock import AsyncMock, Mock

import pytest
from aetcd.rpc import auth_pb2

from common.api.cluster import Cluster
from common.errors import SpecError
from common.etcd.channels import GRPC
from common.etcd.client import Client
from common.etcd.endpoint import Access, Endpoint
from common.etcd.target import Probe
from common.system import RANDOMNESS
from controllers.cluster.security.login.calls import set_auth
from controllers.cluster.security.users.reconcile import reconcile
from controllers.runtime.context import Context
from tests.integration.test_login import Killed, auth, killed_after, rights
from tests.support.etcd import etcd_cluster
from tests.support.ports import ports

SECRETS = {"first": b"one", "second": b"two\r\n"}


@pytest.fixture(params=["3.5", "3.7"])
async def root(request, tmp_path):
    with etcd_cluster(tmp_path, request.param) as (member,):
        await set_auth(
            client := Client(Endpoint(member.address, access=Access(password="root")), GRPC), True, RANDOMNESS
        )
        yield client


def user(name, secret="", **accesses):
    permissions = [{"prefix": f"/{prefix}/", "access": access} for prefix, access in accesses.items()]
    return {"name": name, "passwordSecret": secret, "permissions": permissions}


def controller(root, *users):
    async def secret(_, name, field):
        if name not in SECRETS:
            raise SpecError(field, "it does not exist")
        return {"password": SECRETS[name]}

    spec, record = {"security": {"enableAuth": True, "users": users}}, {"auth": True, "epoch": "1-a"}
    cluster = Cluster({"metadata": {"name": "main", "namespace": "a"}, "spec": spec, "status": {"record": record}})
    context = Context(cluster, None, None, ports(Mock(secret=secret)), None, None, {})
    context.probe = AsyncMock(return_value=[Probe("main-0", root, peers=())])
    context.event, context.report = AsyncMock(), AsyncMock()
    return context


async def test_listed_users_get_exactly_their_rights_and_others_are_left_alone(root):
    await auth(root, "UserAdd", name="stranger", password="own")
    await auth(root, "UserAdd", name="app", options=auth_pb2.UserAddOptions(no_password=True))
    for name in ("stranger", "app"):
        await auth(root, "UserGrantRole", user=name, role="root")
    context = controller(root, user("app", "first", a="ReadWrite", b="Read"), user("root"), user("late", "absent"))
    await reconcile(context)
    assert await rights(root, "app", "one") == {"read a", "write a", "read b"}
    condition = context.report.call_args.args[1]
    assert (
        not condition.holds and "users[1].name" in condition.message and "users[2].passwordSecret" in condition.message
    )

    revision = (await root.auth_status()).authRevision
    await reconcile(context)
    assert (await root.auth_status()).authRevision == revision and context.event.call_count == 2
    everything = auth_pb2.Permission(permType="READWRITE", key=b"/", range_end=b"0")
    await auth(root, "RoleGrantPermission", name="etcd-operator:app", perm=everything)
    await auth(root, "UserGrantRole", user="app", role="root")
    await reconcile(context)
    assert await rights(root, "app", "one") == {"read a", "write a", "read b"}

    await reconcile(controller(root, user("app", "absent", a="Read", b="Read", c="Read")))
    assert await rights(root, "app", "one") == {"read b"}
    await reconcile(controller(root, user("app", a="Read")))
    assert not await rights(root, "app", "one") and (await auth(root, "UserGet", name="app")).roles
    await reconcile(controller(root))
    assert (await auth(root, "UserList")).users == ["root", "stranger"] and not (await auth(root, "RoleList")).roles
    assert len(await rights(root, "stranger", "own")) == 8


async def test_a_change_to_one_user_tries_no_other_password_unless_someone_else_has_changed_a_user(root, monkeypatch):
    context = controller(root, *(user(name, "first", a="Read") for name in "abc"))
    await reconcile(context)
    monkeypatch.setattr(root, "log_in", AsyncMock(wraps=root.log_in))

    async def tried_for(*users):
        root.log_in.reset_mock()
        context.cluster = controller(root, *users).cluster
        context.forget_all()
        await reconcile(context)
        await reconcile(context)
        return {call.args[0] for call in root.log_in.call_args_list} - {"root"}

    kept = [user("a", "first", a="Read"), user("b", "second", b="Read")]
    assert await tried_for(*kept) == {"b", "c"}
    assert await rights(root, "b", "two") == {"read b"} and not await rights(root, "c", "one")
    await auth(root, "UserChangePassword", name="a", password="stolen")
    assert await tried_for(*kept, user("d")) == {"a", "b"}
    assert await rights(root, "a", "one") == {"read a"}


async def test_wherever_a_change_stops_no_password_has_rights_that_it_was_never_given(root):
    old, new = user("app", "first", a="ReadWrite", b="Read"), user("app", "second", a="Read", c="Write")
    for calls in count():
        await reconcile(controller(root, old, user("leaving", "first", a="Read")))
        with suppress(Killed), killed_after(calls):
            await reconcile(controller(root, new))
            break
        assert await rights(root, "app", "one") <= {"read a", "write a", "read b"}
        assert await rights(root, "app", "two") <= {"read a", "write c"}
        await reconcile(controller(root, new))
        assert await rights(root, "app", "two") == {"read a", "write c"} and not await rights(root, "app", "one")
        assert (await auth(root, "UserList")).users == ["app", "root"]
    assert calls > 10


@pytest.mark.long
async def test_logins_go_on_while_many_users_are_added(tmp_path):
    """With etcd's own cost of a hash, because a login starts again if a user changes during that time."""
    with etcd_cluster(tmp_path, flags=["--bcrypt-cost=10"]) as (member,):
        root = Client(Endpoint(member.address, access=Access(password="root")), GRPC)
        await set_auth(root, True, RANDOMNESS)
        app = user("app", "first", a="Read")
        await reconcile(controller(root, app))

        context = controller(root, app, *(user(f"user-{number}", "second", b="Read") for number in range(255)))
        adding = asyncio.create_task(reconcile(context))
        logins = 0
        try:
            while not adding.done():
                assert await root.log_in("app", "one")
                logins += 1
        finally:
            await adding
        assert len((await auth(root, "UserList")).users) == 257 and logins > 10
