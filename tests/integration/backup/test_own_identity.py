"""The plugin signs with its user's own AWS identity only for an endpoint that this user has named."""

import json
import ssl
from dataclasses import replace

import pytest

from backup.store.s3.bucket import S3Store
from common.api.names import API_VERSION
from tests.support import pki
from tests.support.plugin import plugin
from tests.support.s3 import KEY_ID, SECRET, proxy


@pytest.fixture
def front(minio):
    """The endpoint that the spec's author has chosen."""
    with proxy(minio) as front:
        yield front


@pytest.fixture
def manifest(minio, front, tmp_path, monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", KEY_ID)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
    for variable in ("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3"):
        monkeypatch.delenv(variable, raising=False)
    spec = {"backup": {"s3": {"bucket": minio.new_bucket().bucket, "endpoint": front.endpoint}}}
    metadata = {"name": "main", "namespace": "team"}
    path = tmp_path / "main.yaml"
    path.write_text(json.dumps({"apiVersion": API_VERSION, "kind": "EtcdCluster", "metadata": metadata, "spec": spec}))
    return path


def test_nothing_is_sent_to_an_endpoint_that_only_the_spec_names(manifest, minio, front, monkeypatch):
    assert f"AWS_ENDPOINT_URL_S3={front.endpoint}" in plugin("backups", "-f", manifest, code=1).stderr
    monkeypatch.setenv("AWS_ENDPOINT_URL_S3", minio.endpoint)
    assert "your own AWS identity" in plugin("backups", "-f", manifest, code=1).stderr
    assert not front.seen


@pytest.mark.parametrize("variable", ["AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3"])
def test_an_endpoint_that_the_user_has_named_gets_the_signature(manifest, front, monkeypatch, variable):
    monkeypatch.setenv(variable, f"{front.endpoint}/")
    assert "No backups found" in plugin("backups", "-f", manifest).stderr
    assert front.seen and all(KEY_ID in request.headers["Authorization"] for request in front.seen)


@pytest.mark.parametrize("source", ["caSecret", "AWS_CA_BUNDLE"])
def test_a_ca_without_key_usage_is_trusted_also_where_python_is_strict(minio, tmp_path, monkeypatch, source):
    default = ssl.create_default_context

    def as_in_python_3_13(**options):
        context = default(**options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    monkeypatch.setattr(ssl, "create_default_context", as_in_python_3_13)
    ca = pki.authority("plain")
    leaf = ca.issue("store", ["localhost"])
    (tmp_path / "served").write_text(leaf.crt + leaf.key)
    (tmp_path / "ca").write_text(ca.crt)
    monkeypatch.setenv("AWS_CA_BUNDLE", str(tmp_path / "ca"))
    with proxy(minio, tmp_path / "served") as front:
        endpoint = front.endpoint.replace("http://127.0.0.1", "https://localhost")
        settings = replace(minio.new_bucket(), endpoint=endpoint, ca=ca.crt if source == "caSecret" else "")
        assert list(S3Store(settings).scan("")) == []
