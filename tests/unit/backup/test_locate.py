"""A tenant reaches its own Secrets, and the operator's cloud identity only under its own prefix."""

import pytest

from backup.locate import Locator
from backup.points import Object
from common.cluster import Cluster
from common.errors import SpecError

AMBIENT = "s3://shared/etcd"
ALLOWED = {"bucket": "shared", "prefix": "/etcd/"}
SECRETS = {
    "s3": {"AWS_ACCESS_KEY_ID": b"id\n", "AWS_SECRET_ACCESS_KEY": b"secret\r\n"},
    "bad": {"identities": b"hunter2"},
}


@pytest.fixture(autouse=True)
def no_endpoint_of_its_own(monkeypatch):
    monkeypatch.delenv("AWS_ENDPOINT_URL", raising=False)
    monkeypatch.delenv("AWS_ENDPOINT_URL_S3", raising=False)


def locator(s3, ambient=AMBIENT, source=None, **backup):
    async def read(namespace, name, field):
        assert namespace == "team"
        return SECRETS[name]

    spec = {"backup": {"s3": s3, **backup}, "bootstrap": {"restore": source}}
    return Locator(Cluster({"metadata": {"namespace": "team", "name": "main"}, "spec": spec}), read, ambient)


async def test_the_operators_identity_serves_a_tenants_own_prefix():
    location = await locator(ALLOWED).own()
    assert (location.root, location.store.settings.credentials) == ("etcd/team/main/", None)
    assert (await locator(ALLOWED, source={"name": "old"}).bootstrap()).root == "etcd/team/old/"
    assert await locator(ALLOWED).own(Object("shared", "etcd/team/import.db"))


@pytest.mark.parametrize(
    "attempt",
    [
        lambda: locator(ALLOWED, ambient="").own(),
        lambda: locator(ALLOWED | {"bucket": "other"}).own(),
        lambda: locator({"bucket": "shared/etcd"}).own(),
        lambda: locator(ALLOWED | {"prefix": "etcd/victim"}).own(),
        lambda: locator(ALLOWED | {"prefix": "etcd/team/../victim"}).own(),
        lambda: locator(ALLOWED | {"endpoint": "elsewhere.invalid"}).own(),
        lambda: locator(ALLOWED | {"caSecret": "s3"}).own(),
        lambda: locator(ALLOWED).own(Object("shared", "etcd/team-b/main/file")),
        lambda: locator(ALLOWED).own(Object("shared", "etcd/team/../victim/file")),
        lambda: locator(ALLOWED).own(Object("other", "etcd/team/file")),
        lambda: locator(ALLOWED, source={"namespace": "victim"}).bootstrap(),
        lambda: locator(ALLOWED, source={"name": "../victim/main"}).bootstrap(),
        lambda: locator(ALLOWED | {"credentialsSecret": "s3"}, source={"s3": {"bucket": "other"}}).bootstrap(),
    ],
)
async def test_and_nothing_else(attempt):
    with pytest.raises(SpecError, match=r"spec\.(backup|bootstrap\.restore)\.s3"):
        await attempt()


async def test_a_tenants_own_keys_go_anywhere():
    location = await locator({"bucket": "b", "credentialsSecret": "s3"}, source={"namespace": "prod"}).bootstrap()
    assert (location.root, location.store.settings.credentials) == ("prod/main/", ("id", "secret", ""))


async def test_a_bad_secret_is_named_and_not_quoted():
    with pytest.raises(SpecError, match="credentialsSecret: Secret 'bad' has no AWS_ACCESS_KEY_ID"):
        await locator({"bucket": "b", "credentialsSecret": "bad"}).own()
    with pytest.raises(SpecError, match=r"encryptionSecret.*line 1") as caught:
        await locator(ALLOWED, encryptionSecret="bad").own()
    assert "hunter2" not in str(caught.value)
