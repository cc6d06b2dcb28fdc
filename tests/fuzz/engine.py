"""Runs one target. It keeps the first input for each exception and goes on; a hang or too much memory ends it."""

import json
import random
import sys
import traceback
from contextlib import suppress
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["agent", "backup", "common"]):
    from tests.fuzz.targets import TARGETS

_ODD = [None, True, -1, 2**63, 10**400, 1.5, float("nan"), float("inf"), [], [[]], ["x"], {}, {"x": {}}]
_ODD += ["", "x", "-", "1-", "²-a", "\ud800", "\0", "9" * 4000, "data"]


def mutate(data: bytes, max_size: int, seed: int) -> bytes:
    """JSON is parsed in C, where coverage is no guide, so half the time one value is changed and the syntax kept."""
    chance = random.Random(seed)
    with suppress(ValueError, RecursionError):
        if data.startswith(b"{") and chance.random() < 0.5 and (document := json.loads(data)):
            inner = chance.choice([document, *(part for part in document.values() if part and isinstance(part, dict))])
            inner[chance.choice(list(inner))] = chance.choice(_ODD)
            return json.dumps(document).encode()[:max_size]
    return atheris.Mutate(data, max_size)


def main(name: str, directory: Path, seconds: str, scratch: Path) -> None:
    target, corpus, findings = TARGETS[name](scratch), directory / "corpus", directory / "findings"
    corpus.mkdir()
    for number, seed in enumerate(target.seeds()):
        (corpus / f"seed-{number}").write_bytes(seed)

    def attempt(data: bytes) -> None:
        try:
            target.check(data)
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            finding = findings / f"{type(error).__name__}-{Path(place.filename).stem}-{place.lineno}"
            if not finding.exists():
                finding.write_bytes(data)
                traceback.print_exc()

    limits = [f"-max_total_time={seconds}", "-timeout=10", "-rss_limit_mb=512", f"-max_len={target.max_size}"]
    output = [f"-artifact_prefix={findings}/", "-print_final_stats=1"]
    atheris.Setup([sys.argv[0], str(corpus), "-seed=1", *limits, *output], attempt, custom_mutator=mutate)
    atheris.Fuzz()


(scratch := Path(sys.argv[2], "scratch")).mkdir()
main(sys.argv[1], Path(sys.argv[2]), sys.argv[3], scratch)
