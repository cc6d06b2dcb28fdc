"""What to do so that root has the password from its Secret, and authentication stays on."""

from dataclasses import dataclass
from enum import Enum, auto


class Login(Enum):
    """How etcd answers root's login with what the Secrets hold now."""

    NOT_TRIED = auto()
    """It has worked before, or no member can tell."""
    WORKS = auto()
    WRONG_PASSWORD = auto()
    ROOT_HAS_NO_PASSWORD = auto()
    AUTHENTICATION_IS_OFF = auto()
    """A controller has died while it made root again."""


class Action(Enum):
    REMEMBER = auto()
    """Note the password, so that it can log in for the next change."""
    CHANGE_PASSWORD = auto()
    MAKE_ROOT_AGAIN = auto()
    """A user that was made without a password can never be given one. This needs the maintenance Lease."""
    CONFIRM = auto()
    """Check and announce the new password, and note it."""
    TURN_OFF = auto()


@dataclass(frozen=True)
class ObservedState:
    login: Login
    wants_auth: bool = True
    has_password: bool = True
    has_certificate: bool = False
    """The operator's certificate would log in as root."""


def plan(observed: ObservedState) -> Action | None:
    match observed.login:
        case Login.NOT_TRIED:
            return None
        case Login.WORKS:
            return Action.REMEMBER
        case Login.WRONG_PASSWORD:
            return Action.CHANGE_PASSWORD
        case Login.ROOT_HAS_NO_PASSWORD | Login.AUTHENTICATION_IS_OFF:
            can_log_in_afterwards = observed.has_password or observed.has_certificate
            return Action.MAKE_ROOT_AGAIN if observed.wants_auth and can_log_in_afterwards else None


def after_making_root(wants_auth: bool) -> Action:
    """If the spec has changed meanwhile, the members' loop may have found authentication off and left it at that."""
    return Action.CONFIRM if wants_auth else Action.TURN_OFF
