"""The two ways in which a backup or a restore goes wrong. Only one of them is worth another try."""


class BackupError(Exception):
    """Doubt: a timeout, a cut connection, a failed listing. It proves nothing, and may pass."""


class Refusal(BackupError):
    """A clear no, such as damaged data, a wrong key or a missing bucket. Trying again will not help."""


class Missing(Refusal):
    """A complete listing shows no backup."""
