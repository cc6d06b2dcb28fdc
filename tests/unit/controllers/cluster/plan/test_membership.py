"""Learners, and members that are told apart by etcd's ID whatever their URLs are."""

from dataclasses import replace

import pytest

from common.api.spec import Tls
from common.gate import Permit
from controllers.cluster.plan import actions
from controllers.cluster.plan.member import match_peers
from tests.support.states import (
    MINUTE,
    URLS,
    at_gate,
    decide,
    noted,
    running,
    silent,
    wanting,
    with_member,
    with_part,
    with_pod,
)

PERMIT = Permit("1-a", "join", member_id=3)
ELSEWHERE = "https://elsewhere:2380"


def with_learner():
    return with_member(with_part(running(), "peer", 2, learner=True), 2, healthy=False)


def with_unstarted_learner(**pod):
    observed = at_gate(with_part(with_learner(), "peer", 2, name=""), 2, disk="empty", lineage="", epoch="")
    return with_pod(observed, 2, permit=PERMIT, **pod)


def test_a_learner_is_promoted_only_once_its_client_port_answers():
    assert isinstance(decide(wanting(), with_learner()), actions.PromoteLearner)
    assert isinstance(decide(wanting(), silent(with_learner(), 2)), actions.Wait)


def test_a_learner_that_needs_long_to_catch_up_is_not_replaced():
    observed = with_pod(silent(with_learner(), 2), 2, ready=False)
    assert "is catching up" in decide(wanting(replace_after=MINUTE), observed).why


def test_a_gate_that_still_waits_is_reminded_of_its_permit():
    assert decide(wanting(), with_unstarted_learner()) == actions.SetPermits("", {2: PERMIT})


def test_a_learner_that_was_told_of_an_older_membership_is_removed_to_be_added_again():
    action = decide(wanting(), with_unstarted_learner(peers=f",main-0={URLS[0]}"))
    assert isinstance(action, actions.RemoveMember) and "has changed before it could start" in action.why


def with_other_url():
    observed = running()
    peers = [replace(voter.peer, url=ELSEWHERE) if voter.ordinal == 1 else voter.peer for voter in observed.voters]
    members = [replace(member, identity=observed.record.identity(member.identity)) for member in observed.members]
    matched, unknown = match_peers(members, URLS, peers)
    return replace(observed, members=tuple(matched), unknown_members=unknown)


def test_a_member_with_another_url_is_recorded_and_rolled_and_not_replaced():
    recorded = noted(wanting(), with_other_url()).record.members
    assert [(member.id, member.peer_url) for member in recorded] == [("1", URLS[0]), ("2", ELSEWHERE), ("3", URLS[2])]
    assert isinstance(decide(wanting(config="new"), with_other_url()), actions.RestartPods)


@pytest.mark.parametrize(("replicas", "lost", "leaving"), [(3, [1], 1), (2, [], 2)])
def test_a_cluster_with_such_a_member_heals_and_is_resized(replicas, lost, leaving):
    action = decide(wanting(replicas=replicas), at_gate(with_other_url(), *lost, disk="empty", lineage="", epoch=""))
    assert (type(action), action.ordinal) == (actions.RemoveMember, leaving)


def test_peer_tls_that_cannot_change_is_not_called_synchronized():
    urls = tuple(url.replace("http", "https") for url in URLS)
    desired = replace(wanting(tls=Tls(peer_secret="peer")), peer_urls=urls)
    action = decide(desired, with_other_url())
    assert action.reason == "ForeignMember" and f"main-1 has the peer URL {ELSEWHERE}" in action.why


def test_the_revision_ceiling_stays_above_every_revision_and_never_falls():
    observed = running()
    for revision, ceiling in ((10**9 - 1000, 10**9), (10**9, 2 * 10**9), (5, 2 * 10**9)):
        observed = noted(wanting(), with_part(observed, "state", 0, revision=revision))
        assert observed.record.revision_ceiling == ceiling
