"""`get`, `diff`, `history` and `changes`, on what a real etcd has written to a real bucket. Only a manifest is left."""

import base64
import json
import os
import shlex
import signal
import subprocess
import sys
import tempfile
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest
import yaml
from aetcd import rpc

from backup.catalog.location import Location
from backup.store.s3.bucket import S3Store
from cli.plugin import diff, get, past
from cli.plugin.arguments import Format, Style, Target
from cli.plugin.session import Session
from common.etcd.channels import GRPC
from common.etcd.client import Client
from tests.support.backups import archiving, back_up, new_keys
from tests.support.etcd import etcd_cluster
from tests.support.plugin import manifest_for, plugin, plugin_json
from tests.unit.cli.plugin.test_stories import cluster

ODD = b"/app/odd \x1b\xff"
KEYS = (b"/app/colour", b"/app/colours", b"/app/old", b"/app/gone", ODD)


@pytest.fixture(scope="module")
def story(minio, tmp_path_factory):
    """Two backups with a log after each, then a gap and a third backup. etcd has compacted it all."""
    directory = tmp_path_factory.mktemp("story")
    location = Location(S3Store(minio.new_bucket()), "team/main/", new_keys())
    states = {}
    with etcd_cluster(directory / "etcd") as (member,):

        def note(revision):
            states[revision] = {kv.key: kv.value for kv in member.contents()}
            return revision

        member.put(b"/bulk", os.urandom(2**20))  # so that the log is less to read than a snapshot
        member.put(b"/app/old", b"from before the backups")
        note(member.put(b"/app/colour", b"red"))
        first = back_up(member, location, continuous=True)
        with archiving([member], location) as archiver:
            green = note(member.put(b"/app/colour", b"green"))
            note(member.put(b"/app/gone", b"mentions /app/colour"))
            archiver.catch_up(note(member.put(ODD, b"\x1b[2J\xff")))
            back_up(member, location, continuous=True)
            note(member.put(b"/locks/a", b"", member.leases.LeaseGrant(rpc.LeaseGrantRequest(TTL=600)).ID))
            note(member.delete(b"/locks/a"))
            note(member.delete(b"/app/gone"))
            before_blue = note(member.put(b"/app/colours", b"many"))
            blue = note(member.put(b"/app/colour", b"blue"))
            archiver.catch_up(blue)
        member.compact(member.put(b"/app/colour", b"unlogged"))
        last = back_up(member, location)
        yield SimpleNamespace(
            file=("-f", manifest_for(location, directory / "main.yaml")),
            location=location,
            member=member,
            states=states,
            first=first.name,
            last=last.name,
            green=green,
            before_blue=before_blue,
            blue=blue,
        )


@pytest.fixture(autouse=True)
def nothing_stays_on_disk(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setenv("PATH", "")  # with the Secrets in the file, not even kubectl is needed
    yield
    assert not list(tmp_path.iterdir())


@pytest.fixture
def downloads(monkeypatch):
    made = []
    fetch = past.fetch_snapshot
    monkeypatch.setattr(past, "fetch_snapshot", lambda plan, *rest: (made.append(plan.backup), fetch(plan, *rest)))
    return made


def value_of(side):
    return side and (base64.b64decode(side["base64"]) if "base64" in side else side["value"].encode())


@pytest.mark.parametrize("choice", [["--prefix=/app/"], [f"--key={os.fsdecode(key)}" for key in KEYS]])
def test_a_diff_is_what_etcd_held_at_the_two_revisions(story, choice):
    revisions = list(story.states)
    forwards = [(revisions[0], revision) for revision in revisions[::2]] + [(story.green, story.blue)]
    for first, second in [*forwards, (story.blue, story.green)]:
        items = plugin_json("diff", *story.file, f"rev:{first}", f"rev:{second}", *choice)["items"]
        old = story.states[first]
        state = story.states[second]
        wanted = [(old.get(key), state.get(key)) for key in sorted(KEYS) if old.get(key) != state.get(key)]
        assert [(value_of(item["before"]), value_of(item["after"])) for item in items] == wanted


def test_a_diff_reads_like_one_and_a_glob_needs_no_prefix(story, downloads):
    result = plugin("diff", *story.file, f"rev:{story.before_blue}", f"rev:{story.blue}", "--match=/app/col*r")
    assert result.stdout.splitlines() == [
        f"--- /app/colour\trev:{story.before_blue}",
        f"+++ /app/colour\trev:{story.blue}",
        "@@ -1 +1 @@",
        "-green",
        "+blue",
    ]
    assert "0 created, 1 changed, 0 deleted" in result.stderr and len(downloads) == 1
    quiet = plugin("diff", *story.file, f"rev:{story.green}", f"rev:{story.blue}", "--prefix=/bulk")
    assert "0 changed" in quiet.stderr and len(downloads) == 1
    assert "-red\n+unlogged" in plugin("diff", *story.file, story.first, "--prefix=/app/").stdout  # across the gap
    assert "is no glob" in plugin("diff", *story.file, story.first, "--prefix=/app/*").stderr
    listed = yaml.safe_load(plugin("diff", *story.file, story.first, "--key=/app/colour", "-oyaml").stdout)
    assert (listed["to"], listed["items"][0]["after"]["value"]) == (story.last, "unlogged")


def test_a_version_that_the_log_has_needs_no_snapshot(story, downloads):
    assert plugin("get", *story.file, "/app/colour", f"--at=rev:{story.blue}").stdout == "blue\n"
    assert plugin("get", *story.file, "/app/colour", f"--at=rev:{story.before_blue}").stdout == "green\n"
    assert "there is no key" in plugin("get", *story.file, "/app/gone", f"--at=rev:{story.blue}", code=1).stderr
    assert not downloads
    assert plugin("get", *story.file, "/app/old", f"--at=rev:{story.blue}").stdout == "from before the backups\n"
    assert len(downloads) == 1


def test_the_log_before_a_gap_is_not_taken_for_the_value_after_it(story):
    assert plugin("get", *story.file, "/app/colour").stdout == "unlogged\n"
    assert "do not cover" in plugin("get", *story.file, "/app/colour", "--at=rev:999", code=1).stderr


def test_bytes_are_escaped_unless_they_are_asked_for(story):
    assert plugin("get", *story.file, r"/app/odd\x20\x1b\xff").stdout == "\\x1b[2J\\xff\n"
    assert plugin("get", *story.file, r"/app/odd\x20\x1b\xff", "--raw").stdout_bytes == b"\x1b[2J\xff"


def test_a_history_has_the_versions_in_the_log_and_those_that_only_a_backup_has(story):
    def history(*words):
        items = plugin_json("history", *story.file, *words)["items"]
        return [(item["point"], item["type"], item.get("value")) for item in items]

    green, blue = (f"rev:{story.green}", "PUT", "green"), (f"rev:{story.blue}", "PUT", "blue")
    assert history("/app/colour") == [(story.first, "BACKUP", "red"), green, blue, (story.last, "BACKUP", "unlogged")]
    span = (f"--since=rev:{story.green}", f"--until=rev:{story.blue}")
    assert history("/app/colour", *span) == [(story.first, "BEFORE", "red"), green, blue]
    assert history("/app/old", *span) == [(story.first, "BEFORE", "from before the backups")]
    assert history("/app/colour", "--since=24h") == history("/app/colour")
    assert [type for _, type, _ in history("/app/gone")] == ["PUT", "DELETE"]
    assert history("/app/old") == [(story.first, "BACKUP", "from before the backups")]
    assert history("/app/") == []


@pytest.mark.parametrize("narrowed", [False, True])
def test_a_history_ends_with_the_command_that_shows_the_last_change(story, narrowed):
    since = [f"--since=rev:{story.blue}"] if narrowed else []
    result = plugin("history", *story.file, "/app/colour", *since, f"--until=rev:{story.blue}", "--diff")
    assert "-green\n+blue\n" in result.stdout
    command = result.stderr.partition("To see the last change: kubectl etcd ")[2].partition("\n")[0]
    assert plugin(*shlex.split(command)).stdout.endswith("-green\n+blue\n")


def test_a_history_reads_only_the_log_of_its_span(story, monkeypatch):
    read = []
    content = Location._content
    monkeypatch.setattr(Location, "_content", lambda self, segment: read.append(segment) or content(self, segment))
    assert plugin_json("history", *story.file, "/app/colour", f"--until=rev:{story.green - 1}")["items"]
    assert not read


def test_changes_opens_with_a_summary_and_leaves_out_leases(story):
    lines = [line.split() for line in plugin("changes", *story.file).output.splitlines()]
    assert [line[:3] for line in lines[:2]] == [["PREFIX", "WRITES", "DELETES"], ["/app/", "5", "1"]]
    assert lines[2][0] == "2" and lines[3][0] == "REVISION"
    assert "/locks/a" not in json.dumps(plugin_json("changes", *story.file))
    found = plugin_json("changes", *story.file, "--leased", "--prefix=/locks/")
    assert [item["type"] for item in found["items"]] == ["PUT", "DELETE"] and found["bursts"][0]["leased"] == 1
    listed = plugin_json("changes", *story.file, "--prefix=/app/colour")["items"]
    assert [item["key"] for item in listed] == ["/app/colour", "/app/colours", "/app/colour"]


def test_the_restore_that_changes_suggests_names_the_cluster_since_it_takes_no_manifest(story):
    (burst,) = plugin_json("changes", *story.file)["bursts"]
    assert burst["commands"][0].startswith("kubectl etcd restore main -n team rev:")


def test_the_undo_that_changes_suggests_keeps_the_timeline_and_the_prefix(story):
    timeline = story.location.catalog().backups[0].timeline
    result = plugin("changes", *story.file, f"--prefix={os.fsdecode(ODD)}", f"--timeline={timeline}")
    command = shlex.split(result.stderr.rpartition(": kubectl etcd ")[2])
    assert command[4:] == ["rev:N", f"--timeline={timeline}", r"--prefix=/app/odd\x20\x1b\xff"]


async def test_without_a_point_the_present_is_read_from_a_member(story, monkeypatch, capsys):
    session = Session(Target("main", "team", output=Format.json), "test", None, cluster(), manifest=object())
    session.location = AsyncMock(return_value=story.location)
    for command in (get, diff):
        monkeypatch.setattr(command, "connected", lambda _: nullcontext(Client(story.member.endpoint, GRPC)))
    story.member.put(b"/now", b"in no backup")
    await get.show(session, "/now", "", False, Style())
    assert json.loads(capsys.readouterr().out)["value"] == "in no backup"
    await diff.show(session, [story.last], diff.choice_of([""], [], []), Style())
    assert [(item["key"], item["type"]) for item in json.loads(capsys.readouterr().out)["items"]] == [
        ("/now", "created")
    ]


@pytest.mark.long
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_command_that_is_stopped_leaves_nothing_on_disk(story, tmp_path, number):
    """The value is larger than a pipe holds, so the command is still printing it."""
    words = ["diff", *story.file, story.first, "--prefix=/bulk"]
    story.member.delete(b"/bulk")
    words.append(back_up(story.member, story.location).name)
    command = [Path(sys.executable).with_name("kubectl-etcd"), *words]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=os.environ | {"TMPDIR": str(tmp_path)}) as process:
        assert process.stdout.read(3) == b"---" and list(tmp_path.glob("*/snapshot"))
        process.send_signal(number)
        process.stdout.read()
    assert process.returncode == 128 + number
