"""Running programs, and telling the user about it."""

import subprocess
import sys
from typing import Any


class SandboxError(Exception):
    """A failure whose message tells the user all there is to know."""


def say(message: str) -> None:
    print(f"sandbox: {message}", file=sys.stderr, flush=True)


def call(*command: object, **options: Any) -> str:
    """Run a program and return its output. Only a failure is noisy."""
    words = [str(word) for word in command]
    done = subprocess.run(words, capture_output=True, text=True, **options)
    if done.returncode:
        raise SandboxError(f"{' '.join(words)} failed:\n{done.stdout}{done.stderr}".rstrip())
    return str(done.stdout)
