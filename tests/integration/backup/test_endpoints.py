"""However an endpoint is spelled, the host that is signed is the one that is sent. MinIO listens on port 80 here."""

import os
import socket
from dataclasses import replace
from ipaddress import IPv4Address

import aiohappyeyeballs
import pytest

from backup.restore.plan import Download
from backup.store.address import address
from backup.store.port import Link
from backup.store.s3.bucket import S3Store
from backup.store.s3.downloads import DOWNLOADS
from common.api.spec import S3
from tests.support import s3

# Each process has a loopback address of its own, so that several can have the same port.
HOST = str(IPv4Address("127.128.0.0") + os.getpid())
PLAIN = [
    "http://store.test",
    "http://store.test:80",
    "http://store.test:80/",
    "http://store.test:",
    "http://store.test:080",
    "http://store.test.:80",
    "HTTP://Store.Test",
    "http://127.0.0.1:80",
    "http://[::1]",
    "http://[::1]:80",
    "http://[FD00:0::A]:80",
]
SECURE = ["https://store.test:443", "store.test:443", "https://STORE.test", "https://store.test."]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    try:
        socket.create_server((HOST, 80)).close()
    except OSError as error:
        pytest.skip(f"Default ports are NOT tested: cannot listen on port 80 ({error.strerror}).")
    with s3.minio(tmp_path_factory.mktemp("minio"), f"{HOST}:80") as server:
        yield server


@pytest.fixture(autouse=True)
def every_name_leads_to_the_server(monkeypatch):
    resolve = socket.getaddrinfo
    monkeypatch.setattr(socket, "getaddrinfo", lambda _, *rest, **options: resolve(HOST, *rest, **options))
    connect = aiohappyeyeballs.start_connection

    def connect_to_the_server(addr_infos, **options):  # aiohttp looks up no address that a URL spells out
        return connect(addr_infos=resolve(HOST, addr_infos[0][4][1], type=socket.SOCK_STREAM), **options)

    monkeypatch.setattr(aiohappyeyeballs, "start_connection", connect_to_the_server)
    for name in list(os.environ):
        if name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)


def assert_works(settings, tmp_path):
    store = S3Store(settings)
    store.put("a key", b"data")
    assert [entry.key for entry in store.scan("")] == ["a key"]
    download = Download(key="a key", url=store.presign("a key"))
    DOWNLOADS.fetch(Link(download.key, download.url, settings.ca), tmp_path / "file", 4)
    assert (tmp_path / "file").read_bytes() == b"data"


@pytest.mark.parametrize("endpoint", PLAIN)
def test_the_endpoint_of_a_spec(server, tmp_path, endpoint):
    settings = server.new_bucket()
    parsed = address(S3(bucket=settings.bucket, endpoint=endpoint), "s3")
    assert_works(replace(settings, endpoint=parsed.endpoint), tmp_path)


@pytest.mark.parametrize("endpoint", PLAIN)
def test_the_endpoint_that_the_plugin_passes_on_as_it_was_typed(server, tmp_path, endpoint):
    assert_works(replace(server.new_bucket(), endpoint=endpoint), tmp_path)


@pytest.mark.parametrize("variable", ["AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3"])
@pytest.mark.parametrize("endpoint", ["http://store.test:80", "http://Store.Test"])
def test_the_endpoint_of_the_process(server, tmp_path, monkeypatch, variable, endpoint):
    monkeypatch.setenv(variable, endpoint)
    assert_works(replace(server.new_bucket(), endpoint="", path_style=True), tmp_path)


def test_a_bucket_in_the_name_of_the_host(server, tmp_path):
    assert_works(replace(server.new_bucket(), endpoint="http://localhost:80", path_style=False), tmp_path)


@pytest.mark.parametrize("endpoint", SECURE)
def test_an_endpoint_with_tls(server, tmp_path, endpoint):
    ca = s3.self_signed(tmp_path / "pem", "store.test")
    with s3.proxy(server, tmp_path / "pem", HOST, 443):
        assert_works(replace(server.new_bucket(), endpoint=endpoint, ca=ca), tmp_path)


def test_the_default_port_of_the_other_scheme_stays(server, tmp_path):
    with s3.proxy(server, host=HOST, port=443) as front:
        assert_works(replace(server.new_bucket(), endpoint="http://store.test:443"), tmp_path)
    assert {request.headers["Host"] for request in front.seen} == {"store.test:443"}


@pytest.mark.parametrize("endpoint", ["http://store.test:80", "http://Store.Test:9000", "http://[FD00::A]:80"])
def test_an_endpoint_behind_a_proxy(server, tmp_path, monkeypatch, endpoint):
    settings = replace(server.new_bucket(), endpoint=endpoint)
    with s3.proxy(server, host=HOST) as front:
        monkeypatch.setenv("http_proxy", front.endpoint)
        assert_works(settings, tmp_path)
    assert any("X-Amz-Signature" in request.path for request in front.seen)
