"""A store that is opened without keys logs in at STS, with the token that the kubelet keeps in a file."""

from dataclasses import replace

import boto3
import pytest

from backup.errors import BackupError
from backup.store.port import Link
from backup.store.s3 import client
from backup.store.s3.bucket import S3Store
from backup.store.s3.downloads import DOWNLOADS
from tests.support import identity, s3


def test_the_identity_writes_and_signs_for_a_pod_and_a_refused_token_is_named(tmp_path, monkeypatch):
    def opened():
        session = boto3.Session()  # a session keeps its login, and a client is kept for its bucket
        monkeypatch.setattr(client, "_session", lambda: session)
        return S3Store(replace(minio.new_bucket(), credentials=None))

    with identity.provider(tmp_path / "token", lifetime=600) as issuer, s3.minio(tmp_path, **issuer.for_minio) as minio:
        for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        monkeypatch.setenv("AWS_ENDPOINT_URL", minio.endpoint)
        monkeypatch.setenv("AWS_ROLE_ARN", identity.ROLE)
        monkeypatch.setenv("AWS_WEB_IDENTITY_TOKEN_FILE", str(issuer.file))
        store = opened()
        store.put("key", b"value")
        link = Link("key", store.presign_all(["key"])["key"], "", "")
        DOWNLOADS.fetch(link, tmp_path / "download", 100)
        assert "security-token=" in link.url.lower()
        assert (tmp_path / "download").read_bytes() == b"value"

        (tmp_path / "forged").write_text("a.b.c")
        monkeypatch.setenv("AWS_WEB_IDENTITY_TOKEN_FILE", str(tmp_path / "forged"))
        with pytest.raises(BackupError, match=r"InvalidParameterValue.*the credentials"):
            opened().put("key", b"other")
