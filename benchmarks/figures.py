"""Samples, taken in turns with those of a floor, and how they are shown."""

import time
from dataclasses import asdict, dataclass
from statistics import median

HEADING = "| What | Median (range) | Floor | Its median (range) | Ratio | Target |\n|---|---|---|---|---|---|"


@dataclass(frozen=True)
class Figure:
    what: str
    unit: str
    target: str
    samples: list
    floor: str = ""
    floor_samples: list = ()

    @property
    def ratio(self):
        return round(median(self.samples) / median(self.floor_samples), 2) if self.floor else None

    def dump(self):
        return asdict(self) | {"median": median(self.samples), "ratio": self.ratio}

    def row(self):
        cells = (self.what, self._text(self.samples), self.floor, self._text(self.floor_samples), self.ratio)
        return f"| {' | '.join(str(cell or '') for cell in cells)} | {self.target} |"

    def _text(self, samples):
        spread = f" ({_short(min(samples))} to {_short(max(samples))})" if len(samples) > 1 else ""
        return samples and f"{_short(median(samples))} {self.unit}{spread}".strip()


def _short(number):
    return f"{number:,.0f}" if number >= 100 else f"{number:.3g}"


def in_turns(rounds, *trials):
    """The samples of each trial. Every other round runs backwards, so that a drift favours none."""
    samples = {trial: [] for trial in trials}
    for number in range(rounds):
        for trial in trials[:: -1 if number % 2 else 1]:
            samples[trial].append(trial())
    return list(samples.values())


def peak_memory(status):
    """In MiB, from the text of a process's file `status` in /proc."""
    return int(status.split("VmHWM:")[1].split()[0]) / 1024


def seconds(work):
    started = time.monotonic()
    work()
    return time.monotonic() - started
