"""Arguments as people type them, completion, and the choice of a context."""

import json
import os
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest
from typer import BadParameter

from backup.catalog.points import parse_point
from cli.plugin import completion, session
from cli.plugin.arguments import Format, Target
from cli.plugin.requests import Request
from cli.plugin.span import Span, parse_bound, point_or_age
from common.api.key_request import KeyRequest
from common.system import CLOCK
from tests.support.plugin import plugin


@pytest.fixture
def calls(monkeypatch):
    made = []
    monkeypatch.setattr(session, "run", lambda target, command, *arguments: made.append((target, *arguments)))
    return made


@pytest.mark.parametrize(
    "line",
    [
        "backup main -n team -o json --no-wait",
        "-n team -o json backup main --wait=false",
        "--namespace=team backup ec/main -ojson --wait=false",
        "-n=team backup --no-wait EtcdCluster/main -o=JSON",
        "-nteam --output json backup etcdclusters.etcd.aenix.io/main --no-wait",
    ],
)
def test_kubectls_spellings_mean_the_same(calls, line):
    plugin(*line.split())
    assert calls == [(Target("main", "team", output=Format.json), False, "0")]


def test_a_namespace_may_be_named_like_a_command_and_a_time_needs_no_quotes(calls):
    plugin("-n", "backup", "restore", "status", "2026-01-31", "02:40:00", "+02:00", "--dry-run=client")
    assert calls == [(Target("status", "backup"), "2026-01-31 02:40:00 +02:00", True, False, False, True, "0")]


@pytest.mark.parametrize("line", ["status", "status a/b", "status main -n a/b", "status main -o wide", "restore main"])
def test_a_wrong_argument_is_exit_code_2(calls, line):
    assert "Error" in plugin(*line.split(), code=2).stderr and not calls


@pytest.mark.parametrize(
    ("words", "points"),
    [
        ("main 2026-01-31 02:40 +02:00 2026-01-31 03:00:00Z", ["2026-01-31 02:40 +02:00", "2026-01-31 03:00:00Z"]),
        ("main 2h ago", ["2h ago"]),
        ("main rev:1 rev:2 --timeline t1", ["rev:1 --timeline=t1", "rev:2 --timeline=t1"]),
        ("-f main.yaml name +log", ["name +log", "latest"]),
    ],
)
def test_the_points_of_a_diff_need_no_quotes(calls, words, points):
    plugin("diff", *words.split(), "--key=a")
    assert calls[0][1] == points


@pytest.mark.parametrize(
    "line",
    [
        "get main",
        "get main a b",
        "get main a --at=",
        "get main a --raw -ojson",
        "history -f main.yaml main a",
        "diff main --key=a",
        "diff main latest",
        "diff main latest --key=",
        "diff main rev:1 rev:2 rev:3 --key=a",
        "restore main latest --diff",
    ],
)
def test_a_question_about_the_past_must_name_its_keys_and_points(calls, line):
    assert "Error" in plugin(*line.split(), code=2).stderr and not calls


@pytest.mark.parametrize("option", ["--key", "--prefix", "--match"])
def test_a_restore_takes_keys_as_a_diff_does(calls, option):
    restore = ("restore", "main", "rev:7", "--prefix=/b")
    assert f"'{option}': it is empty" in plugin(*restore, f"{option}=", code=2).stderr
    plugin(*restore, option + os.fsdecode(b"=/a\xff"))
    _, point, choice, *_ = calls[0]
    assert r"/a\\xff" in json.dumps(KeyRequest.parse(json.dumps(choice | {"point": point})).dump())


def test_an_age_is_a_point():
    before, point, after = CLOCK.now(), point_or_age("2h ago --timeline=t1"), CLOCK.now()
    assert before <= parse_point(point) + timedelta(hours=2) <= after and point.endswith(" --timeline=t1")
    assert point_or_age("rev:2") == "rev:2"


def test_bounds():
    for text in ("90m", "1h30m", " 1h 30m ", "1.5H", "90m ago"):
        before, bound, after = CLOCK.now(), parse_bound(text, "--since"), CLOCK.now()
        assert before <= bound + timedelta(minutes=90) <= after
    for text in ("2026-01-31T02:40:00Z", "2026-01-31 04:40:00+02:00", "2026-01-31 02:40 UTC"):
        assert parse_bound(text, "--since") == datetime(2026, 1, 31, 2, 40, tzinfo=UTC)
    assert parse_bound("rev:7", "--since") == 7


@pytest.mark.parametrize(
    ("text", "cause"),
    [("2026-01-31 02:40", "no zone"), ("2026-02-30T00:00Z", "not a valid time")]
    + [(text, "is not like 2h") for text in ("7", "latest", "last week", "")],
)
def test_an_ambiguous_bound_is_refused(text, cause):
    with pytest.raises(BadParameter, match=cause):
        parse_bound(text, "--since")


@pytest.mark.parametrize(("since", "until"), [("1h", "2h"), ("rev:9", "rev:7")])
def test_a_span_that_ends_before_it_begins_is_refused(since, until):
    """`changes --until 2h` is one, because --since defaults to 1h."""
    with pytest.raises(BadParameter, match=f"before --since, which is {since}"):
        Span.parse(since, until)
    assert Span.parse(until, since) and Span.parse(since, since) and Span.parse("rev:9", "2h")


def test_timeouts():
    assert [Request.of("backup", True, text).limit for text in ("0", "0s", "90", "1m30s")] == [None, None, 90, 90]
    with pytest.raises(BadParameter, match="not a duration"):
        Request.of("backup", True, "soon")


def test_help_imports_nothing_heavy():
    program = "import atexit, sys, cli.plugin; atexit.register(lambda: print(*sys.modules)); cli.plugin.main()"
    output = subprocess.check_output([sys.executable, "-c", program, "--help"], text=True)
    assert "Usage: kubectl etcd" in output
    assert not {"kubernetes", "boto3", "aiohttp", "grpc", "rich", "common", "backup"} & set(
        output.split("\n")[-2].split()
    )


@pytest.mark.parametrize(
    ("line", "offers"),
    [
        ("back", ["backups", "backup"]),
        ("-n team st", ["status"]),
        ("restore main --d", ["--diff", "--dry-run"]),
        ("status main --d", []),
        ("status --output=j", ["json"]),
        ("changes main --since ", []),
        ("status main ", []),
        ("restore main l", ["latest"]),
        ("--context prod status --namespace=team ", ["etcdclusters.etcd.aenix.io --context prod --namespace team"]),
        ("status -n ", ["namespaces"]),
    ],
)
def test_completion(monkeypatch, capsys, line, offers):
    monkeypatch.setattr(completion, "_kubectl", lambda _, what, __, *flags: [" ".join([what, *flags])])
    monkeypatch.setattr(sys, "argv", ["kubectl_complete-etcd", *line.split(" ")])
    completion.main()
    assert [offer.partition("\t")[0] for offer in capsys.readouterr().out.splitlines()] == [*offers, ":4"]
