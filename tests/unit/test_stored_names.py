"""A rename in the code reaches neither a stored key nor the reason of an Event."""

from dataclasses import fields, is_dataclass

import pytest
import yaml

from backup.catalog.format1 import Fork, Manifest1
from backup.format.layout import Fingerprint, Manifest
from backup.format.timeline import Header, Parent, Seal, Stretch, Writer
from backup.restore.login import Login
from backup.restore.plan import Download, RestorePlan, Users, VerifyResult
from common.api.record import Record, Restore, Swap
from common.gate import DataDirMarker, GateConfig, GateStatus, Permit
from controllers.cluster.plan import actions
from sandbox.cache import CHECKOUT

KEYS = yaml.safe_load((CHECKOUT / "tests/fixtures/stored-keys.txt").read_text())
DOCUMENTS = {
    "record": Record,
    "record.swap": Swap,
    "record.restore": Restore,
    "gate-config": GateConfig,
    "permit": Permit,
    "operator.json": DataDirMarker,
    "gate-status": GateStatus,
    "format-1.manifest": Manifest1,
    "format-1.manifest.fork": Fork,
    "header": Header,
    "header.writer": Writer,
    "header.parent": Parent,
    "header.history": Stretch,
    "seal": Seal,
    "manifest": Manifest,
    "manifest.fingerprint": Fingerprint,
    "plan": RestorePlan,
    "plan.snapshot": Download,
    "plan.users": Users,
    "plan.login": Login,
    "job-result": VerifyResult,
}
EVENT_REASONS = {
    actions.DisarmAlarm: "Disarm",
    actions.DeletePVC: "Discard",
    actions.Downgrade: "Downgrade",
    actions.AddLearner: "Join",
    actions.MoveLeader: "Lead",
    actions.PromoteLearner: "Promote",
    actions.RemoveMember: "Remove",
    actions.RestartPods: "Restart",
    actions.SetAuth: "SetAuth",
}


@pytest.mark.parametrize("document", KEYS)
def test_every_stored_key_is_still_read_and_written(document):
    kind = DOCUMENTS[document]
    keys = [f.name for f in fields(kind)] if is_dataclass(kind) else [f.alias for f in kind.model_fields.values()]
    assert set(KEYS[document]) <= set(keys)


@pytest.mark.parametrize("kind", EVENT_REASONS)
def test_each_action_keeps_the_reason_of_its_event(kind):
    assert kind.reason == EVENT_REASONS[kind]
