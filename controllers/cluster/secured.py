"""The condition Secured. It judges by what the members run with, and not by what the spec says."""

from common.kube.report import ConditionUpdate
from controllers.cluster.plan.desired import DesiredState
from controllers.cluster.plan.state import ObservedState

SECURED = "Secured"
_TURN_ON = "Set spec.security.tls.enabled and allowPlaintext to true, move clients to TLS, and remove allowPlaintext"


def secured_condition(desired: DesiredState, observed: ObservedState) -> list[ConditionUpdate]:
    """It stays as it is while etcd cannot say whether authentication is on, and that matters."""
    own = {m.name: m.pod.open_ports for m in observed.members if m.pod and m.pod.past_gate}
    ports = own | {member.name: member.open_ports for member in observed.external_members}
    if desired.external or not ports:
        return []
    login = observed.login
    record = observed.record
    needs_login = login and login.enabled and not record.auth_was_off
    open_to_clients = [name for name in ports if "client" in ports[name] and not needs_login]
    open_to_peers = [name for name in ports if "peer" in ports[name]]
    if open_to_clients and not login and (record.auth or desired.has_password):
        return []
    openings = []
    if open_to_clients and login and login.enabled:
        openings.append("Watches from before authentication was turned on last until the members have restarted.")
    elif open_to_clients:
        openings.append(f"Any client can read and write the keys at {', '.join(open_to_clients)}.")
    if open_to_peers:
        openings.append(f"The peer port of {', '.join(open_to_peers)} needs no certificate.")
    if not openings:
        return [ConditionUpdate(SECURED, True, "Closed", "Every port that serves data needs a certificate or a login.")]
    reason = "Disabled" if desired.tls_enabled is False else "Open"
    message = " ".join([*openings, _advice(desired, observed, bool(open_to_clients))]).strip()
    return [ConditionUpdate(SECURED, False, reason, message, warning=reason == "Open")]


def _advice(desired: DesiredState, observed: ObservedState, is_open_to_clients: bool) -> str:
    record = observed.record
    if record.join or record.unmanaged or record.adopting or (desired.joins and not record.epoch):
        step = "adoption" if record.unmanaged or record.adopting else "cutover"
        return f"The operator turns on neither TLS nor authentication before the {step} has ended."
    if desired.tls_enabled is False:
        return "spec.security.tls.enabled is false."
    if not (record.closed or (desired.tls.peer_secret and desired.tls.server_secret)):
        return f"{_TURN_ON}. Or write spec.security.tls.enabled: false, to keep the cluster as it is."
    if is_open_to_clients and not desired.auth and desired.tls.allow_plaintext:
        return "Remove spec.security.tls.allowPlaintext once every client uses TLS."
    if is_open_to_clients and not desired.auth and not desired.tls.client_secret:
        return "Name a Secret in spec.security.tls.clientSecret, or set enableAuth."
    return "The Synchronized condition says what that waits for."
