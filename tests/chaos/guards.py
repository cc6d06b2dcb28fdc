"""Proof that the checks can fail: the operator is installed with one guard taken out, and a run must go red."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from sandbox.cache import CHECKOUT
from tests.chaos.run import Action


class Guard(NamedTuple):
    file: str
    code: str
    without: str
    actions: str
    symptom: str


GUARDS = {
    "the gate": Guard(
        "agent/gate.py",
        "        if config.epoch and read_marker(volume.staged) == current:\n",
        '        if volume.contents() == "data" and not config.next_epoch:\n            return None\n'
        "        if config.epoch and read_marker(volume.staged) == current:\n",
        "backup settle restore settle",
        "came after its point",
    ),
    "the quorum check before a restart": Guard(
        "controllers/cluster/plan/rollout/restarts.py",
        "    if wait := wait_for(observed, (voter for voter in observed.voters"
        " if not (voter.in_service or voter in unready))):\n        return wait\n",
        "    going = [voter for voter in going if voter.pod and not voter.pod.terminating]\n",
        "resources settle",
        "the operator stopped",
    ),
    "once-only requests": Guard(
        "controllers/cluster/plan/requests.py",
        'record.requests.has(kind, value := desired.requests.get(kind, ""))',
        "not (value := desired.requests.get(kind, '')) or (record.restore and record.restore.request == value)",
        "backup settle restore settle restore settle repeat_restore settle",
        "ran twice",
    ),
    "the checksum": Guard(
        "backup/restore/download.py",
        "if plan.sha256 and checksum.of_file != plan.sha256:",
        "if False:",
        "backup settle forge_backup settle",
        "contents are another's",
    ),
}


def script(guard):
    return [Action(name, pick=1, gap=5) for name in guard.actions.split()]


def source_without(guard):
    source = (CHECKOUT / guard.file).read_text()
    assert source.count(guard.code) == 1, f"{guard.file} has changed"
    return source.replace(guard.code, guard.without)


def _install(checkout):
    subprocess.run([sys.executable, "-m", "sandbox", "up"], cwd=checkout, check=True)


def goes_red(name):
    guard = GUARDS[name]
    with tempfile.TemporaryDirectory() as directory:
        copy = shutil.copytree(
            CHECKOUT, Path(directory, "checkout"), symlinks=True, ignore=shutil.ignore_patterns(".*")
        )
        (copy / guard.file).write_text(source_without(guard))
        try:
            _install(copy)
            run = [CHECKOUT / "sandbox/run", "python", "-m", "tests.chaos", "--script", name]
            said = subprocess.run(run, cwd=CHECKOUT, capture_output=True, text=True).stdout
        finally:
            _install(CHECKOUT)
    return next((line.strip() for line in said.splitlines() if "VIOLATION" in line and guard.symptom in line), "")


if __name__ == "__main__":
    results = {name: goes_red(name) for name in sys.argv[1:] or GUARDS}
    for name, violation in results.items():
        print(f"Without {name}: {violation or 'NOTHING WENT RED'}")
    sys.exit(not all(results.values()))
