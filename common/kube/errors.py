"""How a call to the Kubernetes API fails."""

from common.errors import OperatorError, PermanentError


class KubeError(OperatorError):
    """The code is the HTTP status, or 0 when there was no answer."""


class StaleObject(KubeError):
    """The object has changed or gone since it was read."""


class NotFound(StaleObject):
    pass


class Conflict(StaleObject):
    pass


class ObjectRefused(KubeError, PermanentError):
    """By RBAC, admission or a quota."""


class InvalidObject(ObjectRefused):
    """By validation."""


_KINDS = {400: InvalidObject, 403: ObjectRefused, 404: NotFound, 409: Conflict, 422: InvalidObject}


def kube_error(status: int, message: str, operation: str = "") -> KubeError:
    mistyped = "failed to create typed patch" in message  # server-side apply answers that with a 500
    return (InvalidObject if mistyped else _KINDS.get(status, KubeError))(message, status, operation)
