"""A store that is slow or endless holds a thread for a bounded time, and only its own namespace's threads."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from backup.catalog.location import Location
from backup.errors import BackupError, BackupRefused
from backup.store import deadline, threads
from backup.store.port import Link
from backup.store.s3 import client as s3
from backup.store.s3 import downloads as download
from backup.store.s3.bucket import PART_SIZE, S3Store
from backup.store.s3.downloads import DOWNLOADS
from backup.store.settings import Settings
from common.system import CLOCK
from tests.support.s3 import KEY_ID, SECRET, dripping, proxy, self_signed
from tests.support.waiting import eventually

HEADERS, BODY = b"HTTP/1.1 200 OK\r\nX-Slow: ", b"HTTP/1.1 200 OK\r\nContent-Length: 100000\r\n\r\n"
CALLS = {
    "list": lambda store: list(store.scan("")),
    "get": lambda store: store.get("key", 2**20),
    "put": lambda store: store.put("key", b"data"),
    "sign": lambda store: store.presign("key"),
    "clear": lambda store: store.abort_uploads("", CLOCK.now()),
}


def store_at(server, **settings):
    return S3Store(Settings("bucket", server.endpoint, credentials=(KEY_ID, SECRET, ""), **settings))


@pytest.mark.parametrize(
    ("call", "head"), [*((call, HEADERS) for call in ("sign", "clear", "put")), ("list", BODY), ("get", BODY)]
)
def test_a_dripping_answer_ends_the_call(call, head):
    with dripping(head, pause=0.02) as server, pytest.raises(BackupError, match="too slow") as caught:
        CALLS[call](store_at(server, timeout=0.2))
    assert caught.type is BackupError


def test_so_it_does_through_tls(tmp_path):
    ca = self_signed(tmp_path / "pem")
    with (
        dripping(BODY, pause=0.02, certificate=tmp_path / "pem") as server,
        pytest.raises(BackupError, match="too slow"),
    ):
        list(store_at(server, timeout=0.2, ca=ca).scan(""))


def test_an_upload_that_is_read_slowly_ends(monkeypatch):
    monkeypatch.setattr(deadline, "MIN_RATE", 2**30)  # the kernel's buffers would hide a slower reader for minutes
    with (
        dripping(b"HTTP/1.1 100 Continue\r\n\r\n", b"", 0.0005) as server,
        pytest.raises(BackupError, match="too slow"),
    ):
        store_at(server, timeout=1).put("key", bytes(8 * PART_SIZE))


def test_an_answer_that_stops_after_100_continue_is_no_answer():
    with dripping(b"HTTP/1.1 100 Continue\r\n", None) as server, pytest.raises(BackupError, match="no answer"):
        store_at(server).put("key", b"data")


@pytest.mark.parametrize("head", [HEADERS, BODY, BODY.replace(b"200 OK", b"500 Error")])
def test_a_dripping_download_ends(monkeypatch, tmp_path, head):
    monkeypatch.setattr(download, "_TIMEOUT", 0.2)
    monkeypatch.setattr(download, "_PAUSES", ())
    with dripping(head, pause=0.02) as server, pytest.raises(BackupError, match=r"download key: .*too slow"):
        DOWNLOADS.fetch(Link("key", server.endpoint), tmp_path / "file", 2**20)


def test_a_transfer_that_keeps_moving_may_take_longer_than_the_timeout():
    head = b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % (30 * 2**16)
    with dripping(head, bytes(2**16), 0.05) as server:
        assert len(store_at(server, timeout=0.5).get("key", 2**21)) == 30 * 2**16


@pytest.mark.parametrize(
    ("call", "head"),
    [
        ("list", b"HTTP/1.1 200 OK\r\n\r\n"),
        ("get", b"HTTP/1.1 500 Error\r\n\r\n"),
        ("list", b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1000000000\r\n"),
    ],
)
def test_an_endless_answer_is_cut_off(call, head):
    with dripping(head, bytes(2**16), 0.001) as server, pytest.raises(BackupError, match="larger than"):
        CALLS[call](store_at(server))


@pytest.mark.parametrize("drop", [b"x" * 2**16, b"X-More: x\r\n" * 1000], ids=["one header", "many headers"])
def test_endless_headers_are_cut_off_before_the_deadline(drop):
    with dripping(HEADERS, drop, 0.001) as server, pytest.raises(BackupError, match="no answer from"):
        list(store_at(server).scan(""))


def test_a_store_that_never_stops_saying_continue_delays_no_other(moto):
    with dripping(b"", b"HTTP/1.1 100 Continue\r\n\r\n" * 100, 0.001) as server, ThreadPoolExecutor() as pool:
        endless = pool.submit(store_at(server, timeout=2).get, "key", 1)
        eventually(lambda: server.requests)
        assert list(S3Store(moto.new_bucket()).scan("")) == []
        assert "too slow" in str(endless.exception())


def test_a_refusal_that_comes_before_the_upload_was_read_is_heard():
    head = b"HTTP/1.1 413 Too Large\r\nContent-Length: 0\r\n\r\n"
    with dripping(head, b"", 0.01) as server, pytest.raises(BackupRefused, match=r"413.*raise its limit"):
        store_at(server).put("key", bytes(PART_SIZE))


@pytest.mark.parametrize(
    "body", [b"<a>" + b"<b/>" * 200_000 + b"</a>", b'<!DOCTYPE a [<!ENTITY b "c">]><a>&b;</a>'], ids=len
)
def test_xml_that_would_swell_in_memory_is_not_parsed(moto, body):
    with proxy(moto) as front, pytest.raises(BackupError, match="not S3's XML"):
        front.rule = lambda _: body
        list(store_at(front).scan(""))


async def test_a_cancelled_pass_frees_its_thread_and_aborts_its_upload(moto):
    ended = threading.Event()

    def upload(store):
        try:
            with store.upload("key") as write:
                write(bytes(2 * PART_SIZE))
        finally:
            ended.set()

    with proxy(moto) as front:
        front.rule = lambda request: "hang" if "partNumber" in request.path else None
        location = Location(S3Store(replace(moto.new_bucket(), endpoint=front.endpoint, timeout=3600)), "")
        task = asyncio.create_task(location.run(upload, location.store))
        await asyncio.to_thread(eventually, lambda: len(front.seen) == 3)
        task.cancel()
        await asyncio.to_thread(eventually, ended.is_set)
    assert "Uploads" not in moto.client.list_multipart_uploads(Bucket=location.store.settings.bucket)


async def test_a_crowd_on_a_dripping_store_waits_for_itself_and_delays_no_neighbour(moto, monkeypatch):
    monkeypatch.setattr(threads, "_WAIT", 0.2, raising=False)
    with dripping(HEADERS, pause=0.5) as server:
        slow = Location(store_at(server, timeout=3600, tenant="slow"), "")
        crowd = [asyncio.create_task(slow.run(list, slow.store.scan(""))) for _ in range(135)]
        async with asyncio.timeout(30):
            with pytest.raises(BackupError, match="namespace slow"):
                await crowd[-1]
            neighbour = Location(S3Store(replace(moto.new_bucket(), tenant="neighbour")), "")
            assert await neighbour.run(list, neighbour.store.scan("")) == []
        assert sum(not task.done() for task in crowd) == threads.SHARE
        for task in crowd:
            task.cancel()
        await asyncio.gather(*crowd, return_exceptions=True)
        monkeypatch.setattr(threads, "_WAIT", 30)
        together = threading.Barrier(threads.SHARE)  # so every one of them is free again
        await asyncio.gather(*(slow.run(together.wait, 30) for _ in range(threads.SHARE)))


def test_a_namespace_with_many_settings_pushes_out_only_its_own_clients(moto, monkeypatch):
    monkeypatch.setattr(s3, "_CLIENTS", 2)
    settings = replace(moto.new_bucket(), tenant="quiet")
    kept = id(s3.client(settings))
    s3.client(settings).mark = True
    for number in range(3):
        s3.client(replace(settings, bucket=f"bucket-{number}", tenant="greedy"))
    assert s3.client(settings).mark and id(s3.client(replace(settings, tenant="alike"))) == kept
    assert s3._clients_of("greedy").cache_info().currsize == 2
