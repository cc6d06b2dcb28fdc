"""What a restore or drill Job runs: python -m agent.prove PLAN_DIRECTORY WORK_DIRECTORY VERDICT_FILE."""

import sys
from pathlib import Path

from backup.plan import Plan
from backup.proof import prove


def main(plan_directory: Path, work_directory: Path, verdict_file: Path) -> int:
    verdict = prove(Plan.mounted(plan_directory), work_directory)
    verdict_file.write_bytes(verdict.dump())
    print(verdict.error or f"restored {verdict.keys} keys at revision {verdict.revision} in {verdict.seconds} s")
    return 1 if verdict.error else 0


if __name__ == "__main__":
    sys.exit(main(*map(Path, sys.argv[1:])))
