"""What only a terminal gets: questions, colour and progress bars."""

import os
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sized
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal, TextIO, TypeVar

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

from cli.plugin.text import say

Colour = Literal["red", "yellow", "green"]
_CODES: dict[Colour, int] = {"red": 31, "green": 32, "yellow": 33}
_REDRAW = 0.1
T = TypeVar("T")


def paint(text: str, colour: Colour, stream: TextIO | None = None) -> str:
    """For stdout, unless another `stream` gets the text."""
    plain = not (stream or sys.stdout).isatty() or os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
    return text if plain else f"\x1b[{_CODES[colour]}m{text}\x1b[0m"


@contextmanager
def progress_bar(what: str) -> Iterator[Callable[[int, int], None]]:
    """Yields a function of what is done and the total. Until that is known, the bar only shows that work goes on."""
    columns = (TextColumn(what, markup=False), BarColumn(), TaskProgressColumn(), TimeElapsedColumn())
    options = {"transient": True, "redirect_stdout": False, "disable": not sys.stderr.isatty()}
    with Progress(*columns, console=Console(stderr=True), **options) as bar:  # type: ignore[arg-type]
        task = bar.add_task("", total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total or None)


@contextmanager
def tracked(items: Iterable[T], what: str, total: int = 0) -> Iterator[Iterator[T]]:
    """Yields the same items, and moves a progress bar as they are taken."""
    total = len(items) if isinstance(items, Sized) else total

    def counted(advance: Callable[[int, int], None]) -> Iterator[T]:
        drawn = 0.0
        for done, item in enumerate(items, 1):
            yield item
            if time.monotonic() > drawn + _REDRAW:
                advance(done, total if done <= total else 0)
                drawn = time.monotonic()

    with progress_bar(what) as advance:
        yield counted(advance)


@contextmanager
def filling(directory: Path, pattern: str, total: int, what: str) -> Iterator[None]:
    """A progress bar for work that shows only in how these files grow."""
    ended = threading.Event()

    def watch(advance: Callable[[int, int], None]) -> None:
        most = 0
        while not ended.wait(_REDRAW):
            with suppress(FileNotFoundError):
                most = max(most, sum(file.stat().st_size for file in directory.glob(pattern)))
            advance(most, total)

    with progress_bar(what) as advance, ThreadPoolExecutor(1) as pool:
        try:
            pool.submit(watch, advance)
            yield
        finally:
            ended.set()


def agrees(question: str) -> bool:
    print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
    answer = sys.stdin.readline()
    if not (answer and sys.stdin.isatty()):
        say("")  # nothing has ended the line
    return answer.strip().lower() in ("y", "yes")
