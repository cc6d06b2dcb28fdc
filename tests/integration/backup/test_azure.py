"""What is particular to Azure, on Azurite. The contract of every store is in tests/contract."""

import subprocess
import sys
from dataclasses import replace
from datetime import timedelta
from textwrap import dedent

import pytest

from backup.errors import BackupError, BackupRefused
from backup.store.azure.container import AzureStore
from backup.store.port import Link
from backup.store.s3.downloads import DOWNLOADS
from tests.support import azure
from tests.support.s3 import dripping, proxy, self_signed

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def azurite(tmp_path_factory):
    with azure.azurite(tmp_path_factory.mktemp("azurite")) as server:
        yield server


@pytest.fixture
def front(azurite):
    with proxy(azure.Azurite(azurite.endpoint.removesuffix(f"/{azure.ACCOUNT}"))) as front:
        yield front


def through(front, settings):
    return AzureStore(replace(settings, endpoint=f"{front.endpoint}/{azure.ACCOUNT}"))


def with_sas(settings, **options):
    return replace(settings, credentials=(azure.ACCOUNT, "", azure.sas(settings.bucket, **options)))


def test_a_refusal_names_the_setting_and_quotes_no_signature(azurite):
    settings = azurite.new_container()
    wrong = {
        "azure.container": replace(settings, bucket="missing"),
        "azure.credentialsSecret": replace(settings, credentials=(azure.ACCOUNT, "d3Jvbmc=", "")),
        "has expired": with_sas(settings, lifetime=timedelta(hours=-1)),
        "needs read, write, delete and list": with_sas(settings, permission="rl"),
    }
    for words, settings in wrong.items():
        with pytest.raises(BackupRefused, match=words) as caught:
            AzureStore(settings).put("key", b"data")
        assert "sig=" not in str(caught.value)


def test_a_missing_container_is_not_an_empty_one(azurite):
    store = AzureStore(replace(azurite.new_container(), bucket="missing"))
    with pytest.raises(BackupRefused, match="ContainerNotFound"):
        list(store.folders(""))
    with pytest.raises(BackupRefused, match="ContainerNotFound"):
        store.delete("key")


@pytest.mark.parametrize("body", [b"", b"<html>Welcome</html>", b"{}", b"<EnumerationResults><Blobs>"])
def test_another_servers_answer_is_no_listing(azurite, front, body):
    store = through(front, azurite.new_container())
    front.rule = lambda request: body
    for listing in (store.scan, store.folders):
        with pytest.raises(BackupError, match=r"azure\.endpoint"):
            list(listing("a/"))


def test_a_busy_store_and_a_cut_connection_are_tried_again(azurite, front):
    store = through(front, azurite.new_container())
    verdicts = iter([(503, "ServerBusy"), None, "cut", None])
    front.rule = lambda request: next(verdicts)
    store.put("key", b"some data")
    assert store.get("key", 100) == b"some data"


def test_a_store_that_drips_fails_in_bounded_time_without_showing_the_sas(azurite):
    with dripping(b"HTTP/1.1 200 OK\r\nContent-Length: 999\r\n\r\n", pause=0.1) as server:
        store = through(server, replace(with_sas(azurite.new_container()), timeout=0.5))
        with pytest.raises(BackupError, match="too slow"):
            store.get("key", 1000)
    with pytest.raises(BackupError, match=r"no answer .* azure\.endpoint") as caught:
        replace(store, settings=replace(store.settings, timeout=30)).get("key", 1000)
    assert "sig=" not in str(caught.value)


def test_a_listing_starts_on_the_server_at_the_name_that_it_is_given(azurite, front):
    store = through(front, azurite.new_container())
    for number in range(9):
        store.put(f"log/{number}", b"")
    front.seen.clear()
    assert [entry.key for entry in store.scan("log/", "log/7", page_size=2)] == ["log/8"]
    assert len(front.seen) == 1


def test_an_immutable_blob_is_locked(azurite, front):
    """Azurite has no such policies, so this is the answer that Azure documents."""
    store = through(front, azurite.new_container())
    front.rule = lambda request: (409, "BlobImmutableDueToPolicy", ("x-ms-error-code", "BlobImmutableDueToPolicy"))
    assert store.delete("key") == "locked"


def test_a_signed_url_reads_only_its_own_blob(azurite, tmp_path):
    store = AzureStore(azurite.new_container())
    store.put("one", b"1")
    store.put("two", b"2")
    url = store.presign_all(["one"])["one"].replace("/one?", "/two?")
    with pytest.raises(BackupRefused, match="Azure answers 403"):
        DOWNLOADS.fetch(Link("two", url), tmp_path / "file", 1)


def test_workload_identity_writes_and_signs_and_its_failure_is_named(tmp_path):
    """In a process of its own, since the identity is the process's."""
    certificate, token = tmp_path / "server.pem", tmp_path / "token"
    (tmp_path / "ca.crt").write_text(self_signed(certificate))
    with azure.azurite(tmp_path, certificate=certificate) as server, azure.authority(certificate, "the-pod") as issuer:
        settings = server.new_container()
        program = f"""
            from backup.store.opening import open_store
            from backup.store.settings import Settings

            settings = Settings({settings.bucket!r}, {settings.endpoint!r}, account={azure.ACCOUNT!r})
            store = open_store(settings, "", False)
            store.put("key", b"data")
            print(store.first_bytes("key"), "skoid=" in store.presign_all(["key"])["key"])
        """
        environment = {"AZURE_AUTHORITY_HOST": issuer, "AZURE_FEDERATED_TOKEN_FILE": str(token)}
        environment |= {"AZURE_CLIENT_ID": "client", "AZURE_TENANT_ID": "tenant"}
        environment |= {"SSL_CERT_FILE": str(tmp_path / "ca.crt")}

        def run(assertion):
            token.write_text(assertion)
            command = [sys.executable, "-c", dedent(program)]
            return subprocess.run(command, env=environment, capture_output=True, text=True)

        done = run("the-pod")
        assert done.stdout == "b'data' True\n", done.stderr
        assert "no token for Azure" in run("a-stranger").stderr.splitlines()[-1]
