"""How a call to etcd fails. gRPC's codes are too coarse to tell the cases apart, so this module knows etcd's texts."""

import re

from common.errors import OperatorError, PermanentError


class EtcdError(OperatorError):
    @property
    def answered(self) -> bool:
        """etcd itself sent the error, so its client port is open."""
        return "etcdserver:" in str(self)

    @property
    def login_unanswered(self) -> bool:
        """The member asked for a password and then did not check it, as happens without a quorum."""
        return self.operation == "Authenticate" and not isinstance(self, LoginRefused)


class LoginRefused(EtcdError, PermanentError):
    pass


class UserHasNoPassword(LoginRefused):
    pass


class AuthNotEnabled(EtcdError, PermanentError):
    pass


class Compacted(EtcdError, PermanentError):
    pass


class MessageTooLarge(EtcdError, PermanentError):
    pass


class RequestTooLarge(EtcdError, PermanentError):
    pass


class NoSpace(EtcdError, PermanentError):
    pass


class LeaseNotFound(EtcdError, PermanentError):
    pass


class UnhealthyCluster(EtcdError):
    """The member refuses a change of membership, because it takes a peer for down."""


class OtherCluster(EtcdError):
    """A Pod that a selector matches has another cluster ID."""


class HandshakeFailed(EtcdError):
    pass


_TEXTS = {
    UserHasNoPassword: "password was given for no password user",
    LoginRefused: "user name is empty|invalid auth token|permission denied|revision of auth store"
    "|user name not found|authentication failed",
    AuthNotEnabled: "authentication is not enabled",
    Compacted: "has been compacted",
    MessageTooLarge: "larger than max",
    RequestTooLarge: "request is too large|too many operations",
    NoSpace: "database space exceeded",
    LeaseNotFound: "requested lease not found",
    UnhealthyCluster: "unhealthy cluster",
    HandshakeFailed: "(?i)tls|ssl|handshake",
}


def etcd_error(operation: str, details: str, code: str) -> EtcdError:
    kind = next((kind for kind, text in _TEXTS.items() if re.search(text, details)), EtcdError)
    return kind(f"{operation}: {details}", code, operation)
