"""Restarts and changes of version, in states that the simulation does not reach."""

from dataclasses import replace

import pytest

from common.api.phase import Phase
from common.etcd.versions import Version
from controllers.cluster.plan import actions
from tests.support.states import (
    MINUTE,
    NOW,
    crashing,
    decide,
    noted,
    running,
    silent,
    wanting,
    with_part,
    with_pod,
    with_record,
    without_quorum,
)

OLD = Version(3, 5, 37)
NEW = Version(3, 6, 18)


def test_a_rollout_waits_for_its_turn_but_healing_does_not():
    queued = replace(running(), has_rollout_slot=False)
    assert decide(wanting(config="new"), queued).reason == "Queued"
    assert decide(wanting(config="new"), crashing(queued, 0)).ordinals == (0,)


def test_a_volume_that_grows_only_offline_gets_its_restart():
    observed = with_part(running(), "pvc", 1, awaits_restart_since=NOW - 5 * MINUTE)
    assert decide(wanting(), observed).ordinals == (1,)


def test_a_rollout_waits_for_a_sidecar_that_is_ready_only_between_its_crashes():
    desired = wanting(config="new")
    observed = noted(desired, running())
    observed = with_pod(observed, 2, template=observed.record.template, sidecars_stable=False)
    assert "main-2: its sidecars have not run for long enough" in decide(desired, observed).why


@pytest.mark.parametrize("replicas", [1, 3])
def test_members_whose_spec_keeps_their_client_ports_shut_get_the_corrected_one(replicas):
    observed = silent(without_quorum(running(replicas=replicas)), *range(replicas))
    assert decide(wanting(replicas=replicas, config="corrected"), observed).ordinals == (0,)


def test_an_empty_dir_whose_gate_has_to_run_again_is_not_taken_for_unused():
    observed = silent(without_quorum(running(replicas=1, persistent=False)), 0)
    observed = with_pod(observed, 0, stage="pending", ready=False)
    assert isinstance(decide(wanting(replicas=1, persistent=False, config="new"), observed), actions.Wait)


def test_empty_dirs_are_not_bootstrapped_again_when_one_of_them_has_served_unseen():
    desired = wanting(persistent=False, config="mended")
    observed = with_record(without_quorum(running(persistent=False)), phase=Phase.STARTING, settled=False)
    observed = crashing(observed, 1, 2, was_ready=False)
    assert isinstance(decide(desired, observed), actions.Wait)
    assert decide(desired, crashing(observed, 0, was_ready=False)).reason == "Rebirth"


def test_an_upgrade_that_was_taken_back_too_late_can_be_made_again():
    """The data has the new format, although nothing shows that the new etcd has run. So the old one crashes."""
    observed = crashing(without_quorum(running(replicas=1, version=OLD)), 0, was_ready=False)
    assert decide(wanting(replicas=1, version=NEW), observed).record.version == str(NEW)


def test_an_upgrade_that_is_taken_back_just_before_etcd_raises_its_format_is_a_downgrade():
    observed = with_part(running(version=NEW), "state", 0, 1, 2, storage_series=OLD.series)
    assert isinstance(decide(wanting(version=OLD), observed), actions.Downgrade)
