"""What a restore or drill Job runs: python -m agent.prove PLAN_DIRECTORY WORK_DIRECTORY RESULT_FILE."""

import sys
from pathlib import Path

from backup.restore.plan import RestorePlan
from backup.restore.verify import verify
from backup.store.s3.downloads import DOWNLOADS


def main(plan_directory: Path, work_directory: Path, result_file: Path) -> int:
    result = verify(RestorePlan.mounted(plan_directory), work_directory, DOWNLOADS)
    result_file.write_bytes(result.dump())
    print(result.error or f"restored {result.keys} keys at revision {result.revision} in {result.seconds} s")
    return 1 if result.error else 0


if __name__ == "__main__":
    sys.exit(main(*map(Path, sys.argv[1:])))
