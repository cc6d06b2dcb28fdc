"""What the plugin makes of a status and a catalog."""

import random
from types import SimpleNamespace

import pytest

from backup.catalog.restore_point import RestorePoint
from cli.plugin import restore
from cli.plugin.advice import advise
from cli.plugin.live import MemberMetrics, parse_metrics
from cli.plugin.preview import _survivor, loss
from cli.plugin.requests import backup_progress
from cli.plugin.session import Failure
from cli.plugin.span import Span
from cli.plugin.status import render
from common.api.cluster import Cluster
from common.digest import digest
from common.keys import escape, unescape
from common.system import CLOCK
from common.units import timestamp
from tests.support.catalogs import at, backup, catalog, segment


def cluster(*conditions, spec=None, annotations=None, **status):
    members = [{"name": f"main-{n}", "role": "Member" if n else "Leader", "status": "Ready"} for n in range(3)]
    healthy = {"observedGeneration": 1, "ready": True, "members": members, "backup": {"lastName": "newest"}}
    keys = ("type", "status", "reason", "message")
    listed = [dict(zip(keys, c, strict=False)) for c in (*conditions, ("Ready", "True"), ("Restoring", "False"))]
    metadata = {"name": "main", "namespace": "team", "generation": 1, "annotations": annotations or {}}
    spec = {"backup": {"s3": {"bucket": "b"}}} | (spec or {})
    return Cluster({"metadata": metadata, "spec": spec, "status": healthy | status | {"conditions": listed}})


def test_any_key_is_one_printable_word_that_reads_back():
    assert escape("/é a\\x41\n\x1b[2J\u202e".encode() + b"\xff") == r"/é\x20a\\x41\x0a\x1b[2J\xe2\x80\xae\xff"
    for key in map(random.Random(0).randbytes, range(300)):
        assert escape(key).isprintable() and " " not in escape(key) and unescape(escape(key)) == key


def test_status_shows_lag_the_lease_and_causes_but_no_control_characters():
    page = "# TYPE x gauge\netcd_debugging_mvcc_current_revision {}\netcd_mvcc_db_total_size_in_bytes 1.048576e+06\n"
    revisions = {"main-0": "1.798170183371344e+15", "main-1": "1.798170183371341e+15"}
    vitals = MemberMetrics({name: parse_metrics(page.format(revision)) for name, revision in revisions.items()})
    lease = {"holder": "pod/defrag", "operation": "defrag of main-1", "since": timestamp(CLOCK.now()), "expired": False}
    text = render(cluster(("BackupReady", "False", "BackupFailed", "403\x1b[2J")), vitals, lease, [])
    lines = [" ".join(line.split()) for line in text.splitlines()]
    assert "main-1 Member Ready 1.0 MiB - - 1798170183371341 3" in lines
    assert "main-2: the API server gets no answer from its metrics port." in lines
    assert r"BackupReady False - BackupFailed 403\x1b[2J" in lines
    assert "pod/defrag" in text and "defrag of main-1" in text and "Restoring" not in text


def test_a_cluster_with_no_status_points_at_the_operator():
    new = Cluster({"metadata": {"name": "main", "namespace": "team", "generation": 1}})
    assert "The operator has not seen" in render(new, MemberMetrics(), None, list(advise(new, "")))


@pytest.mark.parametrize(
    ("seen", "advice"),
    [
        (cluster(), []),
        (cluster(spec={"backup": None}), ["Set spec.backup"]),
        (cluster(backup={"lastName": "b", "lockedBackups": 2}), ["Add the old age identity"]),
        (cluster(("Ready", "Unknown", "LoginRefused")), ["agree with etcd's"]),
        (
            cluster(("Ready", "False", "NoQuorum"), members=[{"name": "main-0", "reason": "Crashing"}]),
            ["take the change back", "bring the members back", "survivor", "latest"],
        ),
        (cluster(backup={}), ["kubectl etcd backup main -n team"]),
        (cluster(("Ready", "False", "NoQuorum")), ["bring the members back", "main -n team survivor", "latest"]),
        (cluster(("Ready", "False", "QuorumLost")), ["survivor", "latest"]),
        (
            cluster(("Ready", "Unknown", "Unreachable"), ("Synchronized", "False", "Unreachable")),
            ["Fix the problem that Synchronized"],
        ),
        (cluster(("Ready", "False", "Hibernating"), spec={"replicas": 0}), ["kubectl scale"]),
        (cluster(("Ready", "False", "Hibernating"), record={"voters": [0, 1, 2, 3, 4]}), ["--replicas 5"]),
        (cluster(("Ready", "False", "NoQuorum"), restore={"phase": "Preparing"}), ["etcd.aenix.io/restore-"]),
        (cluster(("Synchronized", "False", "Paused"), spec={"paused": True}), ["spec.paused"]),
        (cluster(("Synchronized", "False", "Changing")), ["Wait"]),
        (cluster(("Synchronized", "False", "Changing"), ("SpaceAvailable", "False")), ["Wait", "just raised"]),
        (cluster(members=[{"name": "main-1"}]), ["kubectl describe pod main-1 -n team"]),
        (cluster(("SpaceAvailable", "False"), ("BackupVerified", "False")), ["quota", "BackupVerified"]),
        (cluster(("BackupVerified", "Unknown", "DrillOverdue")), ["-n team -l app.kubernetes.io/instance=main,"]),
        (cluster(restoreKeys={"phase": "Restoring"}), ["spec.jobPodTemplate"]),
        (cluster(restoreKeys={"phase": "Succeeded"}), []),
        (cluster(("MembersSpread", "False", "QuorumOnOneNode")), ["another node or zone"]),
    ],
)
def test_advice(seen, advice):
    assert all(part in line for part, line in zip(advice, advise(seen, "-n team"), strict=True))


def test_a_request_ends_by_its_own_value_only():
    asked = {"etcd.aenix.io/backup": "mine", "etcd.aenix.io/restore": "latest#2"}
    earlier = cluster(annotations=asked, restore={"request": "latest#1", "phase": "Succeeded"})
    assert backup_progress(earlier, "mine") == "" and restore.progress(earlier, "latest#2")
    assert backup_progress(cluster(backup={"handled": [digest("mine")]}), "mine") is None
    assert restore.progress(earlier, "latest#1") is None
    for progress in (backup_progress, restore.progress):
        with pytest.raises(Failure, match="replaced or taken away"):
            progress(earlier, "another")


def test_the_loss_is_counted_only_within_one_history():
    state = RestorePoint(backup(0, 10), 12, at(1))
    assert "3 revisions" in loss(state, "1", 15) and "nothing so far" in loss(state, "1", 12)
    assert "unknown" in loss(state, "1", 0) and "all present data" in loss(state, "2", 10**15)
    assert "undoes the restore" in loss(RestorePoint(backup(0, 10, reason="safety"), 10, at(0)), "2", 10**15)


def test_the_preview_of_the_survivor_compares_the_members_with_the_newest_backup():
    metrics = MemberMetrics({"main-0": {"revision": 40}, "main-1": {"revision": 42}, "main-2": {}})
    shown = _survivor(cluster(ready=False, backup={"lastName": "b", "lastRevision": 21}), metrics).source
    assert "main-1 has the most, up to revision 42" in shown and "backup has revision 21" in shown


def test_the_log_skips_unrelated_clusters_and_names_its_gaps_and_repeats_nothing():
    ours = [segment(2, 4, 0, 2), segment(3, 6, 1, 4), segment(9, 9, 7, 7), segment(100, 100, 9, 9, "2")]
    restored = backup(8, 99, epoch="2")
    found = catalog(backup(0, 1), backup(1, 1, epoch="x", lineage="b"), segment(2, 2, 1, 1, "x"), restored, *ours)
    gaps = []

    def revisions(span):
        return [change.revision for change in span.changes(span.log(span.legs(found, found.timelines["2"]), gaps))]

    assert revisions(Span(0)) == [2, 3, 4, 5, 6, 9, 100] and gaps == [(7, 8)]
    assert revisions(Span(4, at(7))) == [4, 5, 6, 9] and revisions(Span(at(3), 6)) == [5, 6]


def test_a_restore_says_what_holds_up_its_safety_backup():
    held = ("RestorePrepared", "False", "Waiting", "A defrag has the Lease.")
    seen = cluster(held, restore={"request": "latest", "phase": "Preparing"})
    assert restore.progress(seen, "latest") == "Preparing: A defrag has the Lease."


def test_restored_data_without_a_quorum_leaves_the_way_open_to_the_safety_backup():
    begun = {"id": "1", "point": "latest", "phase": "Restoring", "safetyBackup": "before"}
    stuck = cluster(ready=False, restore=begun, record={"restore": begun})
    restore._check_idle(SimpleNamespace(cluster=stuck))
    assert list(advise(stuck, "-n team"))[-1].endswith("restore main -n team before")
    serving = cluster(restore=begun, record={"restore": begun})
    with pytest.raises(Failure, match="another restore is Restoring"):
        restore._check_idle(SimpleNamespace(cluster=serving, flags=""))
