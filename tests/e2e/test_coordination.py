"""Three controllers in three processes want one cluster at once. The Lease's record is held against etcd's own logs."""

import json
import subprocess
import threading
from bisect import bisect
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from pathlib import Path

import pytest

from tests.support.node import wait

# What a member logs, and who must hold the Lease at that moment.
CALLS = {
    "sending database snapshot to client": "backup",
    "successfully sent database snapshot to client": "backup",
    "defragmenting": "defrag",
    "finished defragmenting directory": "defrag",
}


@contextmanager
def lease_record(cluster, path):
    """Fills a list with (acquired, controller, operation) for each time that the Lease was taken."""
    terms = []
    columns = r'{.spec.acquireTime}|{.spec.holderIdentity}|{.metadata.annotations.etcd\.aenix\.io/operation}{"\n"}'
    command = ["kubectl", "get", "lease", "--namespace", cluster.namespace, "--watch", f"--output=jsonpath={columns}"]
    with path.open("w") as file, subprocess.Popen(command, stdout=file) as watch:
        try:
            yield terms
        finally:
            watch.kill()
    rows = [line.split("|") for line in dict.fromkeys(path.read_text().splitlines())]
    for (_, before, _), (_, after, _) in pairwise(rows):
        assert not (before and after), f"{after} took the Lease from {before}"
    terms += [(datetime.fromisoformat(since), who.partition("/")[2], what) for since, who, what in rows if who]


@contextmanager
def etcd_record(cluster):
    """Fills a list with (time, member, message). An open file outlives its Pod."""
    entries, files, done = [], {}, threading.Event()

    def collect():
        while not done.wait(0.2):
            for path in set(Path("/var/log/pods").glob(f"{cluster.namespace}_*/etcd/*.log")) - files.keys():
                with suppress(FileNotFoundError):
                    files[path] = stack.enter_context(path.open())

    with ExitStack() as stack:
        collector = threading.Thread(target=collect)
        collector.start()
        try:
            yield entries
        finally:
            done.set()
            collector.join()
        for path, file in files.items():
            for line in file:
                with suppress(ValueError):
                    entry = json.loads(line.split(" ", 3)[3])
                    entries.append((datetime.fromisoformat(entry["ts"]), path.parts[-3].split("_")[1], entry["msg"]))


def time_of(cluster, part, field):
    return datetime.fromisoformat(cluster.status.get(part, {}).get(field, "2000-01-01T00:00:00Z"))


@pytest.mark.long
def test_nothing_overlaps_and_nothing_starves_during_a_rollout_and_a_scale_up(cluster, tmp_path):
    old_pods = cluster.apply().settled().pod_uids()
    with lease_record(cluster, tmp_path / "lease") as terms, etcd_record(cluster) as entries, cluster.writing():
        # Both slots are to come while the change is under way.
        wait(lambda: 45 <= datetime.now(UTC).second < 55)
        start = datetime.now(UTC)
        cluster.patch(
            replicas=4,
            options={"max-txn-ops": 200},
            backup={"s3": cluster.s3(), "schedule": "* * * * *"},
            defrag={"schedule": "* * * * *", "minReclaim": 0},
        )
        cluster.wait_for("DefragReady", reason="Waiting", message="changing")
        cluster.settled()
        changed = datetime.now(UTC)
        wait(lambda: time_of(cluster, "defrag", "lastSuccessTime") > start)
        cluster.patch(backup={"suspend": True}, defrag={"suspend": True})
    assert len(cluster.pods()) == 4 and not set(old_pods.values()) & set(cluster.pod_uids().values())
    print(*(f"{since:%M:%S.%f} {who}: {what}" for since, who, what in terms), sep="\n")

    def holder_at(moment):
        return terms[bisect([since for since, _, _ in terms], moment) - 1]

    calls = sorted(entry for entry in entries if entry[2] in CALLS and entry[0] > start)
    assert {message for _, _, message in calls} == set(CALLS)
    for moment, member, message in calls:
        _, who, what = holder_at(moment)
        assert who == CALLS[message], f"{member} logged {message!r} during {what!r}"
        assert who == "backup" or what == f"defrag of {member}"
    assert {member for _, member, message in calls if message == "defragmenting"} == set(cluster.pods())

    # A member is stopped after its Pod's deletion has returned, so look at what the others were doing instead.
    stops = [moment for moment, _, message in entries if message == "received signal; shutting down"]
    busy = [(a[0], b[0]) for a, b in zip(calls[::2], calls[1::2], strict=False)]
    assert len(stops) >= 3 and not [stop for stop in stops for began, ended in busy if began <= stop <= ended]

    backups = [moment for moment, _, message in calls if message.startswith("successfully sent")]
    assert backups[0] < changed
    assert all(later - earlier < timedelta(minutes=2) for earlier, later in pairwise([start, *backups, changed]))
