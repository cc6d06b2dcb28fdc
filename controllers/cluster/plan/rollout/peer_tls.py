"""Peer TLS is turned on and off in steps, each with a rollout.

The Pods of one step and of the next can dial each other in both directions, in any mix. So members get or lose their
certificates only while they listen on http, and change their scheme only while the membership has both URLs for each.
Self-signed members first present the Secret's certificate and only then check it, so their traffic stays encrypted.
"""

from common.api.record import PeerTls
from common.etcd.members import address_of
from common.kube.lease import Priority
from controllers.cluster.plan.actions import Action, SetPeerURLs, Wait, save
from controllers.cluster.plan.desired import DesiredState
from controllers.cluster.plan.member import Member
from controllers.cluster.plan.state import ObservedState

_OFF = PeerTls("http", "")
_ON = PeerTls("https", "Secret")
_SELF_SIGNED = PeerTls("https", "SelfSigned")
_UNVERIFIED = PeerTls("https", "Unverified")
_ON_BUT_HTTP = PeerTls("http", "Secret")
_SELF_SIGNED_BUT_HTTP = PeerTls("http", "SelfSigned")
"""No step leads here, but a stored record may have it."""
_WITH_A_SECRET = {
    _SELF_SIGNED: _UNVERIFIED,
    _UNVERIFIED: _ON,
    _SELF_SIGNED_BUT_HTTP: _ON_BUT_HTTP,
    _OFF: _ON_BUT_HTTP,
    _ON_BUT_HTTP: _ON,
}
_WITHOUT = {_ON: _ON_BUT_HTTP, _ON_BUT_HTTP: _OFF, _UNVERIFIED: _SELF_SIGNED, _SELF_SIGNED_BUT_HTTP: _SELF_SIGNED}
_DESCRIPTIONS = {
    _OFF: "do without certificates",
    _ON: "listen on https, and check each other's certificates",
    _SELF_SIGNED: "listen on https with self-signed certificates",
    _UNVERIFIED: "present the Secret's certificate, and check none yet",
    _ON_BUT_HTTP: "have the Secret's certificate, and listen on http",
}


def initial(desired: DesiredState, observed: ObservedState) -> PeerTls:
    """Until there is a voter of ours, no steps are needed. Members that join take the scheme of the source."""
    record = observed.record
    source = [member.peer.url for member in observed.external_members if member.peer]
    if record.epoch and (record.voters or not record.join):
        return record.peer_tls
    scheme = (record.peer_url if record.join else next(iter(source), desired.peer_urls[0])).partition(":")[0]
    if observed.left_behind:  # the aenix operator's members always listen on https
        scheme = "https"
    return PeerTls(scheme, "Secret" if desired.tls.peer_secret else "SelfSigned" if scheme == "https" else "")


def step(desired: DesiredState, observed: ObservedState) -> Action | None:
    following = _following(desired, observed)
    record = observed.record
    if not following or any(_url(desired, v, following) not in v.peer.urls for v in observed.voters if v.peer):
        return None
    changed = record.with_peer_tls(following, record.peer_url)
    why = f"Changing peer TLS: in the next step the members {_DESCRIPTIONS[following]}."
    return save(record, why, "PeerTLSChange", peer_url=changed.peer_url, peer_certificate=changed.peer_certificate)


def update_urls(desired: DesiredState, observed: ObservedState) -> Action | None:
    """Call it only while there is no learner, which would have been told of the old URLs."""
    steps = {observed.record.peer_tls, _following(desired, observed), *_running(observed)}
    is_quiet = all(voter.in_service for voter in observed.voters) and not observed.stuck_template
    for voter in observed.voters:
        assert voter.peer
        wanted = {_url(desired, voter, step) for step in steps if step}
        urls = set(voter.peer.urls)
        is_ours = urls <= {_url(desired, voter, step) for step in (_OFF, _ON)}  # someone may have given it another
        if is_ours and (wanted - urls or (urls - wanted and is_quiet)):
            why = f"Setting the peer URLs of {voter.name} to {' and '.join(sorted(wanted))}."
            return SetPeerURLs(why, voter.ordinal, tuple(sorted(wanted)), lease=Priority.ROUTINE)
    return None


def reject_other_urls(desired: DesiredState, observed: ObservedState) -> Wait | None:
    """The last resort: a step may begin, and yet neither rule above has acted."""
    for voter in observed.voters if _following(desired, observed) else ():
        if voter.peer and address_of(voter.peer.url) != address_of(desired.peer_urls[voter.ordinal]):
            why = f"Peer TLS cannot change while {voter.name} has the peer URL {voter.peer.url}. Replace that member."
            return Wait(why, "ForeignMember")
    return None


def _following(desired: DesiredState, observed: ObservedState) -> PeerTls | None:
    """The step that may begin now. The way back from a step that has not ended is open whoever is down."""
    present = observed.record.peer_tls
    running = _running(observed)
    following = (_WITH_A_SECRET if desired.tls.peer_secret else _WITHOUT).get(present)
    is_held = desired.invalid or observed.stuck_template or desired.certificate_fault(observed.record.voters)
    if is_held or observed.record.adopting or not running <= {present, following}:
        return None
    is_quiet = all(member.in_service for member in observed.members if member.peer)
    return following if following in running or is_quiet else None


def _running(observed: ObservedState) -> set[PeerTls]:
    return {member.pod.peer_tls for member in observed.members if member.pod and member.pod.peer_tls}


def _url(desired: DesiredState, member: Member, tls: PeerTls) -> str:
    return tls.url(desired.peer_urls[member.ordinal])
