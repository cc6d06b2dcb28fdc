"""What a key restore's Job runs: python -m agent.restore_keys PLAN_DIRECTORY WORK_DIRECTORY RESULT_FILE."""

import asyncio
import os
import signal
import sys
from pathlib import Path

from backup.restore.keys.run import JobPorts, restore_keys
from backup.restore.plan import KeyCounts, RestorePlan
from backup.store.s3.downloads import DOWNLOADS
from common.etcd.channels import GRPC
from common.system import CLOCK


def show(counts: KeyCounts) -> None:
    """The backup controller reads the log's last line."""
    print(counts.model_dump_json(), flush=True)


def main(plan_directory: Path, work_directory: Path, result_file: Path) -> int:
    ports = JobPorts(CLOCK, DOWNLOADS, GRPC)
    result = asyncio.run(restore_keys(RestorePlan.mounted(plan_directory), work_directory, ports, show))
    result_file.write_bytes(result.dump())
    return 1 if result.error else 0


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: os._exit(143))  # a container's first process would ignore it, and write on
    sys.exit(main(*map(Path, sys.argv[1:])))
