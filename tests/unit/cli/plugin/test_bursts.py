"""Which deletes belong together, and the requests that undo them."""

import json
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cli.plugin.activity import Activity
from cli.plugin.history import Change, marked_at
from cli.plugin.suggestion import requests_for
from cli.plugin.summary import Summary
from common.api.key_request import KeyRequest
from tests.support.catalogs import at

WRITES = {
    "PUT": {},
    "LEASED": {"leased": True},
    "OBJECT": {"encoding": "protobuf"},
    "ENCRYPTED": {"encoding": "encrypted"},
    "OLD MARK": {"encoding": "protobuf", "marked": at(-60)},
}


def activity(*changes, prefix=b""):
    """The revisions count from 10."""
    seen = Activity(prefix)
    for revision, (second, kind, key) in enumerate(sorted(changes, key=lambda change: change[0]), 10):
        time = at(second / 60)
        facts = {"encoding": "protobuf", "marked": time} if kind == "MARK" else WRITES.get(kind, {})
        change = Change(revision, time, "DELETE" if kind == "DELETE" else "PUT", key.encode(), 0, **facts)
        seen.add(change)
        seen.draw(change)
    return seen


def undo(seen):
    return [(request.point, request.keys) for request in requests_for(seen.bursts()[0], seen)]


def quickly(start, keys):
    return [(start + number / 100, "DELETE", key) for number, key in enumerate(keys)]


@pytest.mark.parametrize("prefix", [b"", b"/a/secrets/shop/"])
def test_a_namespace_comes_back_first_and_from_before_it_was_marked(prefix):
    seen = activity(
        (0, "OBJECT", "/a/namespaces/shop"),
        (20, "MARK", "/a/pods/shop/already-going"),
        (30, "MARK", "/a/namespaces/shop"),
        (33, "DELETE", "/b/secrets/shop/other-tenant"),
        (34, "MARK", "/a/namespaces/shop"),
        (35, "DELETE", "/a/secrets/shop/card"),
        (35, "DELETE", "/a/pods/shop/already-going"),
        (35, "DELETE", "/a/events/shop/expires-anyway"),
        (36, "DELETE", "/a/configmaps/default/shop"),
        (37, "DELETE", "/a/example.com/shop/default/a-kind-of-that-name"),
        (37, "DELETE", "/a/example.com/shop/a-kind-without-namespaces"),
        (38, "DELETE", "/a/example.com/stalls/shop/tea"),
        (700, "DELETE", "/a/services/specs/shop/web"),
        (701, "DELETE", "/a/namespaces/shop"),
        (702, "DELETE", "/a/secrets/shop/of-its-successor"),
        prefix=prefix,
    )
    burst = seen.bursts()[0]
    assert (burst.prefix, burst.namespace, burst.leased, burst.obstacle) == (b"/a/", "shop", 1, "")
    objects = ["/a/secrets/shop/card", "/a/example.com/stalls/shop/tea", "/a/services/specs/shop/web"]
    assert undo(seen) == [("rev:11", ["/a/namespaces/shop", *objects])]


def test_the_fastest_burst_of_plain_keys_comes_first_and_shows_in_the_chart():
    seen = activity((0, "DELETE", "/x"), (1, "PUT", "/y"), *((9, "DELETE", f"/app/{n}") for n in range(10, 26)))
    assert [(b.point, b.prefix, len(b.deletions)) for b in seen.bursts()] == [
        ("rev:11", b"/app/", 16),
        ("rev:9", b"/x", 1),
    ]
    assert [line.split("|")[1] for line in seen.chart()[:2]] == [" █        ", "▁        █"]


@pytest.mark.parametrize("routine", ["/registry/pods/ci/", "/registry/secrets/ci/", "/registry/secrets/shop/"])
def test_an_accident_stands_out_from_more_numerous_routine_deletes(routine):
    keys = [f"/registry/secrets/shop/card-{number}" for number in range(10)]
    seen = activity(*((second, "DELETE", f"{routine}{second}") for second in range(100)), *quickly(50.4, keys))
    assert undo(seen) == [("rev:60", keys)]


def test_a_client_that_stalls_or_goes_through_namespaces_makes_one_burst():
    first = [f"/registry/secrets/a/{number}" for number in range(4)]
    second = [f"/registry/secrets/b/{number}" for number in range(2)]
    seen = activity(*quickly(0, first[:1]), *quickly(0.4, first[1:]), *quickly(0.5, second))
    assert undo(seen) == [("rev:9", first + second)]


def test_a_key_that_was_written_during_the_burst_comes_back_with_that_write():
    seen = activity((0, "DELETE", "/a/1"), (1, "PUT", "/a/2"), (1, "DELETE", "/a/3"), (2, "DELETE", "/a/2"))
    assert undo(seen) == [("rev:9", ["/a/1", "/a/3"]), ("rev:12", ["/a/2"])]


def test_no_command_brings_back_a_lock():
    seen = activity((0, "LEASED", "/locks/a"), (1, "DELETE", "/locks/a"))
    assert (undo(seen), seen.bursts()[0].leased) == ([], 1)


@pytest.mark.parametrize(
    ("changes", "advice"),
    [
        ([(0, "MARK", "/registry/namespaces/shop"), (1, "DELETE", "/registry/pods/shop/a")], "had not finished"),
        ([(1, "DELETE", "/registry/namespaces/shop")], "earlier --since"),
        ([(0, "OLD MARK", "/registry/pods/shop/a"), (1, "DELETE", "/registry/pods/shop/a")], "earlier --since"),
        ([(0, "ENCRYPTED", "/a/namespaces/shop"), (1, "DELETE", "/a/namespaces/shop")], "is encrypted"),
    ],
)
def test_a_deletion_whose_start_or_end_is_not_seen_has_an_obstacle(changes, advice):
    assert advice in activity(*changes).bursts()[0].obstacle


@pytest.mark.parametrize("shape", ["/registry/secrets/shop/card-{}", "/app/users/{}/name", "{}"])
def test_keys_that_are_too_many_to_name_are_chosen_by_prefixes_that_spare_all_others(shape):
    keys = [shape.format(number) for number in range(5000)]
    others = [keys[7] + "x", shape.format(5001), shape.format("other")]
    seen = activity(*quickly(0, keys), *quickly(600, others))
    (request,) = requests_for(seen.bursts()[0], seen)
    chosen = KeyRequest.parse(json.dumps(request.dump())).chooser()
    assert [key for key in keys + others if chosen(key.encode())] == keys


@given(
    st.sampled_from([b"k8s\0", b"k8s\0\x12\x06\n\x04J\x02", b'{"apiVersion":1,"uid":1,"deletionTimestamp"']),
    st.binary(),
)
def test_a_value_that_only_looks_like_an_object_raises_nothing(start, rest):
    marked_at(start + rest)


def test_memory_does_not_grow_with_the_keys_that_were_written_and_early_writes_still_count(monkeypatch):
    monkeypatch.setattr("cli.plugin.lives._IN_MEMORY", 500)
    monkeypatch.setattr("cli.plugin.summary._MOST_ROWS", 500)
    seen = activity((0, "LEASED", "/locks/a"), (1, "OBJECT", "/a/namespaces/shop"), (2, "MARK", "/a/namespaces/shop"))
    summary = Summary(b"")
    peaks = []
    tracemalloc.start()
    for revision in range(100, 3100):
        key = b"/busy/key" if revision >= 2100 and revision % 10 == 0 else b"/users/%d/name" % revision
        change = Change(revision, at(1), "PUT", key, 0)
        seen.add(change)
        summary.add(change)
        if revision in (1200, 3000):
            peaks.append(tracemalloc.get_traced_memory()[1])
    tracemalloc.stop()
    assert peaks[1] < 1.2 * peaks[0]
    assert summary.count == 3000 and summary.lines()[1].split()[:2] == ["/busy/", "100"]
    assert summary.lines()[-1].split()[:3] == ["(many", "more)", str(3000 - 100 - 11)]

    assert seen.is_churn(Change(40_000, at(2), "DELETE", b"/locks/a", 0))
    for revision, key in enumerate((b"/a/secrets/shop/card", b"/a/namespaces/shop"), 40_000):
        seen.add(Change(revision, at(2), "DELETE", key, 0))
    seen.add(Change(40_002, at(3), "DELETE", b"/a/secrets/shop/of-its-successor", 0))
    assert undo(seen) == [("rev:11", ["/a/namespaces/shop", "/a/secrets/shop/card"])]
