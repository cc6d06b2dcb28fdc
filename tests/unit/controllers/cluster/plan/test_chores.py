from dataclasses import replace
from datetime import timedelta

import pytest

from common.api.record import MemberIdentity, Record
from common.etcd.logs import INCOMPATIBLE
from common.etcd.members import Peer
from common.system import CLOCK
from controllers.cluster.observe.evidence import with_crash_log
from controllers.cluster.plan.chores import AddIdleEntry, CancelDowngrade, ReturnToService, plan_chores
from controllers.cluster.plan.desired import DesiredState
from controllers.cluster.plan.member import Member, Pod
from controllers.cluster.plan.state import AenixSettings, ObservedState

SERVING = ObservedState(CLOCK.now(), "", Record(), quorum=True)


def learner(stage, name, **facts):
    return Member(2, MemberIdentity(name="main-2"), Pod(stage, "", CLOCK.now()), peer=Peer(7, name, "", True), **facts)


@pytest.mark.parametrize(
    ("stage", "name", "listens", "paused", "chores"),
    [
        ("running", "main-2", False, False, [AddIdleEntry()]),
        ("running", "main-2", False, True, []),
        ("running", "main-2", True, False, []),
        ("running", "", False, False, []),
        ("down", "main-2", False, False, []),
    ],
)
def test_a_started_member_that_keeps_its_port_shut_is_sent_an_entry(stage, name, listens, paused, chores):
    observed = replace(SERVING, members=(learner(stage, name, listens=listens),))
    assert plan_chores(DesiredState(paused=paused), observed) == chores


@pytest.mark.parametrize(("error", "chores"), [(INCOMPATIBLE, [CancelDowngrade()]), ("no space left", [])])
def test_a_downgrade_that_keeps_a_learner_from_starting_is_cancelled(error, chores):
    member = learner("down", "")
    member = with_crash_log(member, member.pod, f'{{"level":"fatal","msg":"discovery failed","error":"{error}"}}')
    assert plan_chores(DesiredState(), replace(SERVING, members=(member,))) == chores


@pytest.mark.parametrize(
    ("seconds", "aenix", "chores"), [(21, None, [ReturnToService((1,))]), (19, None, []), (21, AenixSettings(), [])]
)
def test_a_member_of_ours_that_stays_out_of_the_service_is_put_back(seconds, aenix, chores):
    observed = replace(SERVING, drained=(1,), drained_for=timedelta(seconds=seconds), aenix=aenix)
    assert plan_chores(DesiredState(paused=True), observed) == chores
