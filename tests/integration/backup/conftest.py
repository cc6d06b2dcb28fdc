import pytest
from aetcd import rpc

from backup.catalog.location import Location
from backup.format.bolt import Database
from backup.restore.login import auth_buckets, has_auth
from backup.restore.seed import build
from backup.store.s3.bucket import S3Store
from backup.store.s3.downloads import DOWNLOADS
from sandbox import tools
from tests.support import aws as strict
from tests.support import s3
from tests.support.backups import new_keys
from tests.support.etcd import etcd_cluster


@pytest.fixture(scope="session", autouse=True)
def binaries():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ETCD_OPERATOR_BINARIES", str(tools.etcd_home()))
        yield


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    with s3.minio(tmp_path_factory.mktemp("minio")) as server:
        yield server


@pytest.fixture(scope="session")
def moto():
    with s3.moto() as server:
        yield server


@pytest.fixture(scope="session")
def seaweedfs(tmp_path_factory):
    with s3.seaweedfs(tmp_path_factory.mktemp("seaweedfs")) as server:
        yield server


@pytest.fixture
def aws(minio):
    with strict.aws(minio) as server:
        yield server


@pytest.fixture
def location(minio):
    return Location(S3Store(minio.new_bucket()), "team/main/", new_keys())


@pytest.fixture
def member(tmp_path):
    with etcd_cluster(tmp_path / "source") as (member,):
        yield member


@pytest.fixture
def built(tmp_path):
    """One bucket of the database that a plan builds. That is much faster than starting etcd on it."""

    def built(plan, bucket=b"key"):
        build(plan, tmp_path / "seed", DOWNLOADS)
        with (tmp_path / "seed").open("rb") as file:
            if bucket == b"auth":
                return has_auth(auth_buckets(Database(file)))
            records = Database(file).records(bucket)
            return {rpc.KeyValue.FromString(value).key if bucket == b"key" else key for key, value in records}

    return built
