"""`make bench`. Runs under `sandbox/run` only, with nothing else in the sandbox."""

import argparse
import json
import os
import sys
from pathlib import Path

from benchmarks import (
    backups,
    change_log,
    commands,
    copies,
    cron_line,
    fleet,
    footprint,
    key_restore,
    large_logs,
    members,
    moves,
    neighbours,
    past,
    pauses,
    restores,
    sites,
    users,
)
from benchmarks.figures import HEADING

BENCHMARKS = {
    "birth": members.birth,
    "closed": members.closed,
    "growth": members.growth,
    "healing": members.healing,
    "rollout": pauses.rollout,
    "moves": moves.pauses,
    "defrag": pauses.defrag,
    "restore": restores.restore,
    "sizes": restores.sizes,
    "sites": sites.moves,
    "keys": key_restore.restore,
    "backup": backups.speed,
    "copies": copies.cost,
    "memory": backups.memory,
    "changelog": change_log.cost,
    "replay": change_log.replay,
    "past": past.reading,
    "commands": commands.every_command,
    "delete": large_logs.delete,
    "window": large_logs.window,
    "burst": large_logs.burst,
    "users": users.changes,
    "neighbours": neighbours.beside_tenants,
    "single": footprint.single,
    "cron": cron_line.hundred,
    "idle": fleet.idle,
    "fleet": fleet.thousand,
}

parser = argparse.ArgumentParser(prog="python -m benchmarks")
parser.add_argument("names", nargs="*", help=f"of {', '.join(BENCHMARKS)}; all by default")
parser.add_argument("--rounds", type=int, default=3)
parser.add_argument("--json", type=Path, default=Path("bench.json"), help="gets every sample")
arguments = parser.parse_args()
if unknown := set(arguments.names) - set(BENCHMARKS):
    parser.error(f"{min(unknown)} is not one of {', '.join(BENCHMARKS)}")
if "SANDBOX_STATE" not in os.environ:
    sys.exit("This runs only in the sandbox: use `make bench`.")

print(HEADING)
results = []
for name in arguments.names or BENCHMARKS:
    for figure in BENCHMARKS[name](arguments.rounds):
        print(figure.row(), flush=True)
        results.append({"benchmark": name, **figure.dump()})
        arguments.json.write_text(json.dumps(results, indent=1))
