"""How a backup or a restore fails."""

from common.errors import OperatorError, PermanentError


class BackupError(OperatorError):
    """Transient unless it is a BackupRefused: a timeout, a cut connection, a failed listing."""


class BackupRefused(BackupError, PermanentError):
    """Damaged data, a wrong key, a missing bucket and the like."""


class NoBackup(BackupRefused):
    """A complete listing shows no backup."""


class OutsidePrefix(BackupRefused):
    """An object key lies outside the cluster's prefix."""


def is_transient(http_status: int) -> bool:
    return http_status >= 500 or http_status in (408, 429)
