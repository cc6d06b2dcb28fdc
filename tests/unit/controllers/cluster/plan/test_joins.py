"""What keeps members from joining another etcd."""

from dataclasses import replace

from common.api.record import FORMAT, Record
from controllers.cluster.plan.member import ExternalMember
from tests.support.states import decide, running, wanting, with_member


def test_nothing_joins_while_a_certificate_is_wrong():
    observed = running()
    source = tuple(ExternalMember(voter.name, voter.peer, voter.state, healthy=True) for voter in observed.voters)
    observed = with_member(observed, 0, 1, 2, pod=None, pvc=None, peer=None, state=None, healthy=False)
    observed = replace(observed, record=Record(format=FORMAT), external_members=source)
    assert decide(wanting(joins=True), observed).reason == "Joining"
    action = decide(wanting(joins=True, certificate_faults={0: "it has expired"}), observed)
    assert action.reason == "BadCertificate" and "it has expired" in action.why
