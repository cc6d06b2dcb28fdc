"""`make sim`. docs/contributing/simulation.md says how to read what it prints."""

import argparse
import gc
import sys
import time
from collections import Counter
from itertools import count
from math import inf

from tests.sim import features, moves, sweep
from tests.sim.life import Outcome, is_sickly, live
from tests.sim.plants import PLANTS, planted
from tests.sim.promises.violation import Violation
from tests.support.seeds import seeds


def replay(name, play):
    """`play` takes the list for its trace."""
    trace = []
    try:
        play(trace)
    except Violation as violation:
        print(*trace, f"\n{name} breaks {violation.headline}", sep="\n")
        return 1
    print(*trace, f"\n{name} keeps every promise.", sep="\n")
    return 0


def tell(seed, has_sites, verbose):
    play = moves.live if has_sites else live
    return replay(f"Seed {seed}", lambda trace: play(seed, Outcome(trace=trace), verbose))


def search(chosen, wanted, plant, has_sites):
    """Ends when there have been enough faults, or at the first seed that finds the plant."""
    started = time.process_time()
    faults = Counter()
    overlaps = Counter()
    failures = 0
    for seed in chosen:
        outcome = Outcome()
        try:
            (moves.live if has_sites else live)(seed, outcome)
        except Violation as violation:
            failures += 1
            again = (
                f"make sim SEEDS={seed} STORY=1{f' PLANT={plant}' if plant else ''}{' SITES=1' if has_sites else ''}"
            )
            print(f"Seed {seed} breaks {violation.headline}\n  To see how: {again}", flush=True)
        faults += outcome.faults
        overlaps.update(outcome.overlaps)
        if faults.total() >= wanted or (plant and failures):
            break
    minutes = (time.process_time() - started) / 60
    if not (plant or has_sites):
        print(features.table(overlaps))
        print("Pairs that never overlapped:", ", ".join(map(" and ".join, features.missing(set(overlaps)))) or "none")
        print(", ".join(f"{name} {count}" for name, count in faults.most_common()))
    rate = f"{faults.total() / minutes:,.0f} a minute on one core"
    print(f"Up to seed {seed}: {faults.total():,} faults and changes, {rate}. Seeds that failed: {failures}.")
    return 1 if failures else 0


def kill_everywhere(stories):
    failures = 0
    for story in stories:
        kills = list(sweep.kills(story))
        for kill in kills:
            try:
                kill.play()
            except Violation as violation:
                failures += 1
                print(f"A kill breaks {violation.headline}\n  To see how: make sim KILL={kill}", flush=True)
        print(f"{story}: {len(kills)} kills.", flush=True)
    return 1 if failures else 0


def _kill(text):
    story, controller, call = text.split(":")
    if controller not in sweep.STORIES.get(story, (None, ()))[1]:
        raise ValueError
    return sweep.Kill(story, controller, int(call))


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.sim", description=__doc__)
    parser.add_argument("--seeds", type=seeds, help="the lives to play, such as 7 or 1-200")
    parser.add_argument("--faults", type=int, help="stop after so many; without seeds, 5000 by default")
    parser.add_argument("--story", action="store_true", help="print all that happens in each life")
    parser.add_argument("--sites", action="store_true", help="play lives of several sites that hand over to each other")
    parser.add_argument("--verbose", action="store_true", help="print the story with each decision")
    parser.add_argument("--plant", choices=PLANTS, help="take this safeguard out first")
    parser.add_argument("--sweep", choices=("all", *sweep.STORIES), help="kill a controller at each call of a story")
    parser.add_argument("--kill", type=_kill, metavar="STORY:CONTROLLER:CALL", help="replay one kill of a sweep")
    given = parser.parse_args()
    gc.freeze()
    gc.set_threshold(20_000)  # as in the operator's own process
    with planted(given.plant):
        if given.kill:
            return replay(f"The kill {given.kill}", given.kill.play)
        if given.sweep:
            return kill_everywhere(sweep.STORIES if given.sweep == "all" else [given.sweep])
        if given.story or given.verbose:
            return max(tell(seed, given.sites, given.verbose) for seed in given.seeds or [1])
        if given.seeds:
            return search(given.seeds, given.faults or inf, given.plant, given.sites)
        chosen = count(1)
        if given.plant and not given.sites:
            chosen = filter(is_sickly, chosen)  # these lives are the shorter ones
        return search(chosen, given.faults or 5000, given.plant, given.sites)


if __name__ == "__main__":
    sys.exit(main())
