"""The Argo CD health check, run by the Lua version that Argo CD embeds."""

import pytest
import yaml

from common.api.status import UNDER_WAY
from controllers.cluster.status import _ORDINARY
from sandbox import tools
from sandbox.cache import CHECKOUT
from sandbox.shell import call


def health(status):
    (script,) = yaml.safe_load((CHECKOUT / "deploy/examples/argocd-health.yaml").read_text())["data"].values()
    program = f"obj = {{metadata = {{generation = 2}}, status = {status}}} print((function() {script} end)().status)"
    return call(tools.debian(["lua5.1"]) / "lua5.1", "-", input=program).strip()


def status(reason, generation=2, backups="True", backup_reason=""):
    backup_ready = f'{{type = "BackupReady", status = "{backups}", reason = "{backup_reason}"}}'
    conditions = f'{{type = "Synchronized", reason = "{reason}"}}, {backup_ready}'
    return f"{{observedGeneration = {generation}, conditions = {{{conditions}}}}}"


@pytest.mark.parametrize(
    ("status", "expected"),
    [
        ("nil", "Progressing"),
        (status("Synchronized", generation=1), "Progressing"),
        (status("Synchronized"), "Healthy"),
        (status("Synchronized", backups="Unknown"), "Healthy"),
        (status("Synchronized", backups="False"), "Degraded"),
        (status("Hibernating"), "Suspended"),
        (status("Standby", backups="Unknown"), "Healthy"),
        (status("NoQuorum"), "Degraded"),
        *((status(reason), "Progressing" if reason in UNDER_WAY else "Suspended") for reason in _ORDINARY),
    ],
)
def test_health_follows_the_conditions(status, expected):
    assert health(status) == expected


@pytest.mark.parametrize("reason", ["BackupsExist", "StoreUnavailable", "AwaitingSafetyBackup"])
def test_a_cluster_that_waits_for_a_decision_is_degraded(reason):
    assert health(status(reason)) == "Degraded"


@pytest.mark.parametrize("reason", ["SecondWriter", "BackupsLost", "V2Keys", "ControllerDown"])
@pytest.mark.parametrize("synchronized", ["Synchronized", "Changing", "AwaitingWindow", "Hibernating"])
def test_no_change_or_wait_hides_that_the_backups_cannot_be_relied_on(synchronized, reason):
    assert health(status(synchronized, backups="False", backup_reason=reason)) == "Degraded"
