"""`make sim`: lives of clusters under random faults. With one seed, it prints all that happens."""

import argparse
import gc
import sys
import time
from collections import Counter

from tests.sim import features
from tests.sim.life import Outcome, live
from tests.sim.promises.violation import Violation


def replay(seed, verbose):
    outcome = Outcome()
    try:
        live(seed, outcome, verbose)
    except Violation as violation:
        print(*outcome.trace, f"\nSeed {seed} breaks {violation.headline}", sep="\n")
        return 1
    print(*outcome.trace, f"\nSeed {seed} keeps every promise.", sep="\n")
    return 0


def search(first, wanted):
    started = time.process_time()
    faults = Counter()
    overlaps = Counter()
    failed = []
    seed = first
    while faults.total() < wanted:
        outcome = Outcome()
        try:
            live(seed, outcome)
        except Violation as violation:
            failed.append(seed)
            print(f"Seed {seed} breaks {violation.headline}\n  To see how: make sim SEED={seed}", flush=True)
        faults += outcome.faults
        overlaps.update(outcome.overlaps)
        seed += 1
    minutes = (time.process_time() - started) / 60
    print(features.table(overlaps))
    print("Pairs that never overlapped:", ", ".join(map(" and ".join, features.missing(set(overlaps)))) or "none")
    print(", ".join(f"{name} {count}" for name, count in faults.most_common()))
    rate = f"{faults.total() / minutes:,.0f} a minute on one core"
    print(f"Seeds {first} to {seed - 1}: {faults.total():,} faults and changes, {rate}. {len(failed)} seeds failed.")
    return 1 if failed else 0


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.sim", description=__doc__)
    parser.add_argument("--seed", type=int, help="replay this one")
    parser.add_argument("--verbose", action="store_true", help="in a replay, also print each decision")
    parser.add_argument("--first", type=int, default=1, help="the first seed of a search")
    parser.add_argument("--faults", type=int, default=5000, help="when a search ends")
    arguments = parser.parse_args()
    gc.freeze()
    gc.set_threshold(50_000)  # as in the operator's own process
    if arguments.seed is not None:
        return replay(arguments.seed, arguments.verbose)
    return search(arguments.first, arguments.faults)


if __name__ == "__main__":
    sys.exit(main())
