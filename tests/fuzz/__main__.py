"""Fuzzes the project's own parsers with libFuzzer: python -m tests.fuzz [TARGET...] [--seconds N]."""

import argparse
import re
import shutil
import subprocess
import sys
from pathlib import Path

from tests.fuzz.targets import TARGETS


def fuzz(name: str, seconds: int) -> bool:
    directory = Path(".fuzz_cache", name)
    findings, log = directory / "findings", directory / "log"
    shutil.rmtree(directory, ignore_errors=True)
    findings.mkdir(parents=True)
    with log.open("w") as output:  # libFuzzer ends its process, so each target gets its own
        command = [sys.executable, "-m", "tests.fuzz.engine", name, directory, str(seconds)]
        failed = subprocess.run(command, stdout=output, stderr=output).returncode
    shutil.rmtree(directory / "scratch", ignore_errors=True)
    runs = re.findall(r"number_of_executed_units: (\d+)", log.read_text()) or ["no"]
    found = sorted(findings.iterdir())
    print(f"{name}: {runs[-1]} executions, {len(found)} findings; see {log}", *found, sep="\n  ", flush=True)
    return not failed and not found


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz", description=__doc__)
    parser.add_argument("targets", nargs="*", metavar="TARGET", help=f"{', '.join(TARGETS)}; by default all")
    parser.add_argument("--seconds", type=int, default=600, help="for each target")
    arguments = parser.parse_args()
    if unknown := set(arguments.targets) - set(TARGETS):
        parser.error(f"there is no target {min(unknown)}; choose from {', '.join(TARGETS)}")
    if arguments.seconds < 1:
        parser.error("--seconds must be at least 1")
    passed = [fuzz(name, arguments.seconds) for name in arguments.targets or TARGETS]
    sys.exit(not all(passed))


main()
