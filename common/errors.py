"""The root of the operator's errors. Each client has its own subclasses, and only it reads the texts of its server."""


class OperatorError(Exception):
    """A failure to report to people. Unless it is a PermanentError it is transient, and nothing may be inferred."""

    def __init__(self, message: str, code: int | str = 0, operation: str = "") -> None:
        """`code` is the HTTP status, the name of the gRPC status, or S3's error code."""
        super().__init__(message)
        self.code, self.operation = code, operation


class PermanentError(OperatorError):
    """The same call would fail again, until a person changes something."""


class SpecError(PermanentError):
    """The spec, or something that it names, is wrong. The message gives the field and the cause."""

    def __init__(self, field: str, cause: str) -> None:
        super().__init__(f"{field}: {cause}")
        self.field = field


class SecretMissing(SpecError):
    """Whoever makes it, such as cert-manager, may only be late."""
