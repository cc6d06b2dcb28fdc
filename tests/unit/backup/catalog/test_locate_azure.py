"""Azure's settings as people paste them, and the confinement of the operator's identity."""

import base64
import subprocess
import sys
from types import SimpleNamespace

import pytest

from backup.catalog.locate import Locator
from backup.catalog.points import parse_point
from common.api.cluster import Cluster
from common.errors import SpecError

KEY = base64.b64encode(bytes(64)).decode()
SAS = "sp=rwdl&sig=abc%3D"
ENDPOINT = "https://acme.blob.core.windows.net"
PLACE = {"account": "acme", "container": "backups", "prefix": "etcd"}
AMBIENT = f"https://other.blob.core.windows.net/backups, {ENDPOINT}/backups/etcd/"


def locator(azure, secret=None, ambient="", **backup):
    async def read(namespace, name, field):
        return {key: value.encode() for key, value in secret.items()}

    azure = PLACE | ({"credentialsSecret": "azure"} if secret else {}) | azure
    spec = {"backup": {"azure": azure, **backup}}
    cluster = Cluster({"metadata": {"namespace": "team", "name": "main"}, "spec": spec})
    return Locator(cluster, read, lambda settings, *_: SimpleNamespace(settings=settings), ambient, AMBIENT)


@pytest.mark.parametrize(
    "azure",
    [
        {"account": " Acme\n", "container": "/Backups/", "prefix": "/etcd/"},
        {"endpoint": "acme.blob.core.windows.net"},
        {"endpoint": "https://ACME.blob.core.windows.net:443/backups/"},
    ],
)
async def test_these_spellings_mean_the_same(azure):
    location = await locator(azure, {"AZURE_STORAGE_KEY": f"{KEY}\r\n"}).own()
    settings = location.store.settings
    assert (settings.endpoint, settings.bucket, location.root) == (ENDPOINT, "backups", "etcd/team/main/")
    assert settings.credentials == ("acme", KEY, "")


@pytest.mark.parametrize("pasted", [SAS, f"?{SAS}\n", f"{ENDPOINT}/backups?{SAS}"])
async def test_a_sas_is_taken_as_the_portal_shows_it(pasted):
    location = await locator({}, {"AZURE_STORAGE_SAS_TOKEN": pasted}).own()
    assert location.store.settings.credentials == ("acme", "", SAS)


@pytest.mark.parametrize(
    ("azure", "secret", "words"),
    [
        ({"account": ENDPOINT}, {}, "account: write only"),
        ({"container": "backups/etcd"}, {}, "belongs in prefix"),
        ({"prefix": f"{ENDPOINT}/backups/etcd"}, {}, "prefix: it is a path"),
        ({"endpoint": "https://acme.dfs.core.windows.net"}, {}, "not the address of the Blob service"),
        ({"endpoint": "https://other.blob.core.windows.net"}, {}, "leads to the account other"),
        ({"endpoint": f"{ENDPOINT}/backups/etcd"}, {}, f"write {ENDPOINT} here"),
        ({"endpoint": f"{ENDPOINT}/?sig=hunter2"}, {}, "put that into credentialsSecret"),
        ({}, {"key": "hunter2"}, "either AZURE_STORAGE_KEY or AZURE_STORAGE_SAS_TOKEN"),
        ({}, {"AZURE_STORAGE_KEY": "AccountName=acme;AccountKey=hunter2"}, "a whole connection string"),
        ({}, {"AZURE_STORAGE_KEY": "hunter2!"}, "no account key"),
        ({}, {"AZURE_STORAGE_SAS_TOKEN": "hunter2"}, "no shared access signature"),
    ],
)
async def test_a_mistake_is_named_and_no_secret_is_quoted(azure, secret, words):
    with pytest.raises(SpecError, match=words) as caught:
        await locator(azure, secret or {"AZURE_STORAGE_KEY": KEY}).own()
    assert "hunter2" not in str(caught.value)


async def test_the_operators_identity_serves_the_namespaces_own_folder():
    location = await locator({}, folder="team/shared").own()
    assert (location.root, location.reach) == ("etcd/team/shared/", "etcd/team/")
    assert location.store.settings.credentials is None
    assert await locator({}).own(parse_point("azure://backups/etcd/team/import.db"))


@pytest.mark.parametrize(
    "attempt",
    [
        lambda: locator({"account": "victim"}).own(),
        lambda: locator({"container": "victim"}).own(),
        lambda: locator({"prefix": "etcd/victim"}).own(),
        lambda: locator({"prefix": "etcd/team/%2e%2e/victim"}).own(),
        lambda: locator({"endpoint": "https://elsewhere.invalid"}).own(),
        lambda: locator({"endpoint": "http://acme.blob.core.windows.net"}).own(),
        lambda: locator({"caSecret": "ca"}).own(),
        lambda: locator({}, folder="victim/main").own(),
        lambda: locator({}).own(parse_point("azure://backups/etcd/victim/main/file")),
        lambda: locator({}).own(parse_point("azure://victim/etcd/team/file")),
        lambda: locator({"endpoint": "https://elsewhere.invalid"}, ambient=None).own(),
    ],
)
async def test_and_nothing_else(attempt):
    with pytest.raises(SpecError, match="without a credentialsSecret"):
        await attempt()


@pytest.mark.long
def test_the_sdk_is_imported_only_when_it_is_used():
    modules = "controllers.runtime.process, controllers.backup_schedule, cli.plugin.commands, agent.prove"
    subprocess.run([sys.executable, "-c", f"import sys, {modules}; assert 'azure' not in sys.modules"], check=True)
