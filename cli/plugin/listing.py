"""A result with any number of items.

They wait in a file without a name until the last has come. So memory does not grow with them, a progress bar is not
drawn between them, and a failure leaves no half of a result.
"""

import json
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

import yaml

from cli.plugin.arguments import Format
from cli.plugin.files import no_room
from common.api.model import Json

_IN_MEMORY = 2**20


class Listing:
    def __init__(self, output: Format | None, waiting: IO[str]) -> None:
        self.output = output
        self.count = 0
        self._waiting = waiting

    def add(self, item: Json | str) -> None:
        """Takes data if there is an output format, and otherwise text."""
        if self.output == Format.json:
            text = f"{',' if self.count else ''}\n    {json.dumps(item)}"
        elif self.output == Format.yaml:
            text = yaml.safe_dump([item], sort_keys=False)
        else:
            text = f"{item}\n"
        try:
            self._waiting.write(text)
        except OSError as error:
            raise no_room(error.strerror) from None
        self.count += 1

    def print(self, rest: Json, heading: str = "", name: str = "items") -> None:
        """`rest` has the result's other fields, and at least one. Text has only its `heading` instead."""
        if self.output == Format.json:
            before = f'{{\n  "{name}": ['
            after = "\n  ]," + json.dumps(rest, indent=2).removeprefix("{") + "\n"
        elif self.output == Format.yaml:
            before = f"{name}:\n" if self.count else f"{name}: []\n"
            after = yaml.safe_dump(rest, sort_keys=False)
        else:
            before = f"{heading}\n" if heading and self.count else ""
            after = ""
        sys.stdout.write(before)
        self._waiting.seek(0)
        shutil.copyfileobj(self._waiting, sys.stdout)
        print(after, end="", flush=True)


@contextmanager
def listing(output: Format | None) -> Iterator[Listing]:
    with tempfile.SpooledTemporaryFile(_IN_MEMORY, "w+", encoding="utf-8", newline="") as waiting:
        yield Listing(output, waiting)
