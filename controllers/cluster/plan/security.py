"""Whether the cluster is closed, and its authentication. A mistake elsewhere in the spec holds none of it up.

Whatever could shut the operator out, or leave a watch open, is written down before etcd is changed.
"""

from common.api.record import Record
from common.api.status import REVOKING
from controllers.cluster.plan.actions import Action, DropRootPassword, SaveRecord, SetAuth, SetRootPassword, Wait, save
from controllers.cluster.plan.desired import DesiredState
from controllers.cluster.plan.predicates import all_have_restarted
from controllers.cluster.plan.state import Login, ObservedState


def follow_default(desired: DesiredState, observed: ObservedState) -> SaveRecord | None:
    record = observed.record
    if _is_moving_in(desired, observed):
        return save(record, closed=False)
    if desired.tls_enabled is not None:
        return save(record, closed=desired.tls_enabled)
    return None if record.epoch else save(record, closed=True)


def _is_moving_in(desired: DesiredState, observed: ObservedState) -> bool:
    """Members that someone else has made would accept no certificate of ours."""
    record = observed.record
    if record.epoch:
        return bool(record.join or record.adopting)
    return bool(desired.joins or observed.left_behind)


def note_wish_for_auth(desired: DesiredState, observed: ObservedState) -> SaveRecord | None:
    """The login of an etcd that is being joined is left to whoever runs it."""
    record = observed.record
    is_joining = record.join or (desired.joins and not record.epoch)
    return save(record, auth=not is_joining) if desired.auth else None


def note_login(desired: DesiredState, observed: ObservedState) -> SaveRecord | None:
    login = observed.login
    if not login:
        return None
    has_password = desired.names_password and login.password in ("newest", "former")
    return save(observed.record, auth_is_on=login.enabled, root_has_password=has_password)


def follow_login(desired: DesiredState, observed: ObservedState) -> Action | None:
    record = observed.record
    login = observed.login
    if not (login and record.auth):
        return None
    if not desired.auth:
        return _turn_off(record, login)
    if not login.enabled:
        noted = save(record, auth_was_off=True, ending_watches=False)
        return noted or (None if _why_off(desired, observed) else SetAuth("Turning authentication on.", True))
    if desired.has_password and observed.remembers_password and login.password in ("former", "unknown"):
        return SetRootPassword("Root has the new password from its Secret.")
    if not desired.names_password and login.password in ("newest", "former") and not _why_off(desired, observed):
        return DropRootPassword("Root's password no longer logs in, because the spec names none.")
    return _end_watches(observed)


def _turn_off(record: Record, login: Login) -> Action | None:
    if login.enabled:
        return SetAuth("Turning authentication off.", False)
    if record.has_open_restore:  # its data may have been built with authentication on
        return None
    return save(record, auth=False, auth_was_off=False, ending_watches=False)


def _why_off(desired: DesiredState, observed: ObservedState) -> Wait | None:
    """Authentication goes on only if the operator can log in afterwards."""
    why = "Authentication stays off"
    if desired.has_password:
        return None if observed.remembers_password else Wait(f"{why} until the operator has stored root's password.")
    if not desired.tls.client_secret:
        advice = "Name a Secret in spec.security.rootPasswordSecret, or set spec.security.tls.enabled to true."
        return Wait(f"{why}, because the operator could not log in. {advice}", "InvalidSpec")
    if fault := desired.certificate_fault([0]):
        return Wait(f"{why}, because the operator could not log in. {fault}.", "BadCertificate")
    if not all(voter.pod and voter.pod.checks_clients for voter in observed.voters):
        return Wait(f"{why} until every member asks for certificates, because root has no password.")
    return None


def _end_watches(observed: ObservedState) -> SaveRecord | None:
    """etcd checks a watch only when it is opened, and nothing but a restart ends it."""
    record = observed.record
    restart = {"restart": observed.token, "ending_watches": True}
    if record.auth_was_off and not record.ending_watches:
        why = "Restarting the members, to end the watches that were opened without a login."
        return save(record, why, "EndingWatches", **restart)
    if observed.revocation not in ("", REVOKING, record.revocation):
        why = "Restarting the members, to end the watches of a user that has lost a right."
        return save(record, why, "EndingWatches", revocation=observed.revocation, **restart)
    return None


def note_ended_watches(desired: DesiredState, observed: ObservedState) -> SaveRecord | None:
    record = observed.record
    has_ended = record.ending_watches and all_have_restarted(desired, observed)
    return save(record, ending_watches=False, auth_was_off=False) if has_ended else None


def reject_what_is_left(desired: DesiredState, observed: ObservedState) -> Wait | None:
    """Names whatever in spec.security the rules above could not do."""
    login = observed.login
    if observed.record.auth and not login:
        return Wait("Waiting for etcd to say whether authentication is on.")
    if login and desired.auth and not login.enabled:
        return _why_off(desired, observed)
    if login and desired.auth and desired.has_password and login.password == "impossible":
        why = "spec.security.rootPasswordSecret: root was made without a password, and etcd cannot give it one"
        advice = "Remove the field. Or set enableAuth to false and then to true again, which makes root anew."
        return Wait(f"{why} while authentication is on. {advice}", "InvalidSpec")
    return Wait(f"{desired.tls_obstacle}.", "InvalidSpec") if desired.tls_obstacle else None
