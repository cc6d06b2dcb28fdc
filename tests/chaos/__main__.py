"""`make chaos`. Runs under `sandbox/run` only."""

import argparse
import os
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from tests.chaos.guards import GUARDS, script
from tests.chaos.run import Run
from tests.support.seeds import seeds

parser = argparse.ArgumentParser(prog="python -m tests.chaos")
parser.add_argument("--seeds", type=seeds, default=seeds("1-20"), help="such as 7, or 1-20")
parser.add_argument("--faults", type=int, default=25, help="for each seed")
parser.add_argument("--jobs", type=int, default=1, help="seeds at a time; they then suffer each other's faults too")
parser.add_argument("--script", choices=GUARDS, help="play the actions that test this guard instead")
parser.add_argument("--verbose", action="store_true", help="print each fault and change as it happens")
arguments = parser.parse_args()
if "SANDBOX_STATE" not in os.environ:
    sys.exit("This kills processes and cuts connections, so it runs only in the sandbox: use `make chaos`.")


def play(seed):
    run = Run(seed, arguments.jobs, arguments.verbose)
    if run.play(arguments.faults, arguments.script and script(GUARDS[arguments.script])):
        print(f"seed {seed} FAILED", *run.story, sep="\n", flush=True)
    else:
        print(f"seed {seed} passed: {run.summary()}", flush=True)
    return run


with ThreadPoolExecutor(arguments.jobs) as pool:
    runs = list(pool.map(play, [1] if arguments.script else arguments.seeds))
injected = sum((run.injected for run in runs), Counter())
failed = sum(bool(run.violations) for run in runs)
print(f"{injected.total()} faults: {', '.join(f'{name} {n}' for name, n in sorted(injected.items()))}")
print(f"{sum(run.destroyed for run in runs)} of them destroyed data or a node")
print(f"{len(runs) - failed} passed, {failed} failed")
sys.exit(failed > 0)
