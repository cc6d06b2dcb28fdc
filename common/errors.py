"""The two ways in which a pass can fail that people should read about."""


class SpecError(Exception):
    """The spec, or something that it names, is wrong. The message gives the field and the cause."""

    def __init__(self, field: str, cause: str) -> None:
        super().__init__(f"{field}: {cause}")
        self.field = field


class CallError(Exception):
    """A call to Kubernetes or etcd failed. That is doubt, never proof that something is gone."""
