"""What Helm, Flux and kubectl get are told."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from common.api.cluster import Cluster
from common.api.status import UNSEEN_STATUS
from common.kube.report import ConditionUpdate
from controllers.cluster.summary import summarize
from sandbox.shell import call
from tests.support import neighbours

NOW = datetime(2030, 1, 1, tzinfo=UTC)
OBJECT = {"apiVersion": "etcd.aenix.io/v1alpha1", "kind": "EtcdCluster", "metadata": {"name": "main", "generation": 2}}
# The reasons of Ready and of Synchronized, what is True then, the health, and what kstatus makes of it.
CASES = [
    ("Quorum", "Synchronized", None, "Healthy", "Current"),
    ("Quorum", "AwaitingWindow", None, "Healthy", "Current"),
    ("Quorum", "Paused", None, "Degraded", "Current"),
    ("Quorum", "Changing", "Reconciling", "Changing", "InProgress"),
    ("Quorum", "UnsafeVersion", "Stalled", "Degraded", "Failed"),
    ("Forming", "Changing", "Reconciling", "Changing", "InProgress"),
    ("Forming", "Paused", "Stalled", "Down", "Failed"),
    ("Starting", "MemberStuck", "Reconciling", "Down", "InProgress"),
    ("BackupsExist", "BackupsExist", "Stalled", "Down", "Failed"),
    ("NoQuorum", "NoQuorum", "Reconciling", "Down", "InProgress"),
    ("NoEndpoints", "Synchronized", "Reconciling", "Down", "InProgress"),
    ("QuorumLost", "QuorumLost", "Stalled", "Down", "Failed"),
    ("AwaitingHandover", "AwaitingHandover", "Reconciling", "Changing", "InProgress"),
    ("Quorum", "AwaitingHandover", "Reconciling", "Changing", "InProgress"),
    ("TakenOver", "Synchronized", "Stalled", "Down", "Failed"),
    ("Standby", "UnsafeVersion", "Stalled", "Degraded", "Failed"),
    # kstatus falls back on Ready.
    ("Hibernating", "Synchronized", None, "Hibernating", "InProgress"),
    ("Forming", "Hibernating", None, "Hibernating", "InProgress"),
    ("Standby", "Synchronized", None, "Standby", "InProgress"),
]


def status(ready, synchronized, *others, hopeless=False):
    updates = [
        ConditionUpdate("Ready", ready == "Quorum", ready),
        ConditionUpdate("Synchronized", synchronized in ("Synchronized", "Hibernating"), synchronized),
    ]
    summary, progress = summarize(Cluster(OBJECT | {"status": {"conditions": others}}), updates, NOW, hopeless)
    conditions = [update.as_condition(2).dump() for update in (*updates, *progress)]
    return summary.dump() | {"observedGeneration": 2, "conditions": conditions}


def holding(found):
    return [condition["type"] for condition in found["conditions"][2:] if condition["status"] == "True"]


@pytest.mark.parametrize(("ready", "synchronized", "holds", "health", "_"), CASES)
def test_the_summary_follows_the_conditions(ready, synchronized, holds, health, _):
    found = status(ready, synchronized)
    assert (holding(found), found["health"]["state"]) == ([holds] if holds else [], health)


def test_an_outage_is_stalled_once_a_member_cannot_start():
    assert holding(status("NoQuorum", "NoQuorum", hopeless=True)) == ["Stalled"]


@pytest.mark.parametrize(("generation", "holds"), [(2, ["Reconciling"]), (1, [])])
def test_a_mistake_that_another_controller_finds_in_the_present_spec_is_waited_for(generation, holds):
    backups = {"type": "BackupReady", "status": "False", "reason": "InvalidSpec", "observedGeneration": generation}
    assert holding(status("Quorum", "Synchronized", backups)) == holds


@pytest.mark.parametrize(
    ("before", "minutes", "generation", "holds"),
    [
        ("False", 60, 2, "Reconciling"),
        ("Unknown", 4, 2, "Reconciling"),
        ("Unknown", 6, 2, "Stalled"),
        ("True", 0, 2, "Stalled"),
        ("True", 60, 1, "Reconciling"),
    ],
)
def test_a_cause_that_may_pass_has_five_minutes(before, minutes, generation, holds):
    since = NOW - timedelta(minutes=minutes)
    stalled = {"type": "Stalled", "status": before, "lastTransitionTime": since, "observedGeneration": generation}
    assert holding(status("Forming", "RestoreRefused", stalled)) == [holds]


@pytest.mark.parametrize(
    ("type", "reason", "health"),
    [
        ("SpaceAvailable", "NoSpace", "Degraded"),
        ("BackupReconciled", "PassFailed", "Degraded"),
        ("CertificatesReady", "UntrustedCA", "Degraded"),
        ("CertificatesReady", "Reissuing", "Healthy"),
    ],
)
def test_a_cluster_that_serves_is_degraded_by_whatever_needs_a_person(type, reason, health):
    found = status("Quorum", "Synchronized", {"type": type, "status": "False", "reason": reason})
    assert found["health"]["state"] == health


@pytest.mark.long
def test_kstatus_reads_it_so():
    statuses = [UNSEEN_STATUS, *(status(*case[:2]) for case in CASES)]
    verdicts = call(neighbours.kstatus(), input="\n".join(json.dumps(OBJECT | {"status": each}) for each in statuses))
    assert verdicts.split() == ["InProgress", *(case[-1] for case in CASES)]
