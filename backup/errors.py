"""The two ways in which a backup or a restore goes wrong. Only one of them is worth another try."""


class BackupError(Exception):
    """Doubt: a timeout, a cut connection, a failed listing. It proves nothing, and may pass."""

    def __init__(self, message: str, code: str = "") -> None:
        super().__init__(message)
        self.code = code
        """S3's own word for it."""


class Refusal(BackupError):
    """A clear no, such as damaged data, a wrong key or a missing bucket. Trying again will not help."""


class Missing(Refusal):
    """A complete listing shows no backup."""


class Outside(Refusal):
    """A key lies outside the place that it should be in."""


def may_pass(http_status: int) -> bool:
    return http_status >= 500 or http_status in (408, 429)
