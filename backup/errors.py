"""How a backup or a restore fails."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from common.errors import OperatorError, PermanentError


class BackupError(OperatorError):
    """Transient unless it is a BackupRefused: a timeout, a cut connection, a failed listing."""


class BackupRefused(BackupError, PermanentError):
    """Damaged data, a wrong key, a missing bucket and the like."""


class NoBackup(BackupRefused):
    """A complete listing shows no backup."""


class SharedFolder(BackupRefused):
    """Another site may be serving from the folder, so a new cluster has to wait for its turn."""


class Option(NamedTuple):
    point: str
    meaning: str
    """It leads a sentence, as in "For the newest backup"."""


class ChoiceNeeded(BackupRefused):
    """The bucket cannot tell what the point means, or has only something else. A person has to choose."""

    def __init__(self, cause: str, options: Sequence[Option]) -> None:
        self.cause, self.options = cause, options[:3]  # a condition's message is short
        super().__init__(self.explained(lambda point: f"restore '{point}'"))

    def explained(self, command: Callable[[str], str]) -> str:
        """`command` says how to ask for a point."""
        return f"{self.cause}. " + " ; ".join(f"{meaning}: {command(point)}" for point, meaning in self.options)


class OutsidePrefix(BackupRefused):
    """An object key lies outside the cluster's prefix."""
