"""Today's public interface differs from that of each release only by additions."""

import shutil
from fnmatch import fnmatchcase

import pytest

from sandbox import tools
from sandbox.cache import CHECKOUT
from sandbox.manifests import CHART
from sandbox.shell import call
from tests.support import interface
from tests.support.releases import RELEASES, files_of

# Validation that is tighter on purpose, because what it refuses could never work. Each entry is a line of the
# comparison's output, in which * stands for any text, such as "spec.security.tls.*Secret: new pattern *".
TIGHTENED = [
    "spec.bootstrap: new rule !self.?empty.orValue(false) || *",
    "spec: new rule !self.?standby.orValue(false) || *",
    "spec.security: new rule !(self.?tls.?caSecret.*",
    "spec.*.schedule: new *",
    "spec.*.timeZone: new *",
    # These hold for a field that is new.
    "spec*: new rule !has(self.*maxSize)*",
    "spec.bootstrap.restore: new rule !has(self.s3) || !has(self.azure)",
    # Helm and Flux take an object without status for ready.
    "status: new default *",
    "status.observedGeneration: new default -1",
    # Each of these accepts all that the rule which it replaces did.
    "spec.backup: new rule has(self.s3) != has(self.azure)",
    "spec.security: new rule *self.?tls.?enabled.orValue(true)*",
    "spec: new rule !has(self.external) || !self.?security.?enableAuth.*",
    # The controllers' notes to each other, which no page of the manual describes.
    "status.prepared.lineage is gone",
    "status.prepared.safety* is gone",
    "status.record.asleep is gone",
    "status.record.parent is gone",
    "status.record.*.gateImage is gone",
    "status.record.*: x-kubernetes-preserve-unknown-fields is gone",
    "status.record.restore.lineage is gone",
    "status.record.restore.safetyRound is gone",
]
# Reasons of what no longer happens. CHANGELOG.md names each.
RETIRED = ["SafetyBackupRenewed"]

each_release = pytest.mark.parametrize("release", RELEASES)


def files(release):
    return files_of(release, f"Compatibility with {release}")


def reasons_of(release):
    lines = (CHECKOUT / f"tests/fixtures/reasons-{release}.txt").read_text().splitlines()
    return [word for line in lines if not line.startswith("#") for word in line.split() if word not in RETIRED]


@each_release
def test_the_crd_accepts_and_keeps_all_that_it_did(release):
    found = interface.crd(files(release), CHECKOUT)
    assert [line for line in found if not any(fnmatchcase(line, allowed) for allowed in TIGHTENED)] == []


@each_release
@pytest.mark.parametrize("compare", [interface.chart_values, interface.commands, interface.metrics])
def test_there_are_only_additions(release, compare):
    assert compare(files(release), CHECKOUT) == []


@each_release
def test_the_chart_renders_with_the_released_values(release):
    values = files(release) / "deploy/chart/values.yaml"
    assert "kind: Deployment" in call(tools.programs() / "helm", "template", CHART, f"--values={values}")


@each_release
def test_every_reason_is_still_given(release):
    assert interface.reasons(reasons_of(release), CHECKOUT) == []


# The rest shows that the comparisons can fail. It edits a copy of the first release, whose text never changes.

CRD, VALUES = "crds/etcdclusters.yaml", "deploy/chart/values.schema.json"
OPERATOR = "cli/operator.py"
PLUGIN = "cli/plugin/commands.py"
ARGUMENTS = "cli/plugin/arguments.py"


@pytest.fixture
def edited(tmp_path):
    def edit(*changes):
        copy = shutil.copytree(files(RELEASES[0]), tmp_path / "copy")
        for name, old, new in changes:
            text = (copy / name).read_text()
            assert old in text
            (copy / name).write_text(text.replace(old, new))
        return copy

    return edit


def test_a_break_of_the_crd_is_found(edited):
    copy = edited(
        (CRD, " keepWeekly:", " keepWeeks:"),
        (CRD, "maximum: 9", "maximum: 7"),
        (CRD, "maxLength: 64", "maxLength: 65"),
        (CRD, "default: 24h", "default: 12h"),
        (CRD, "- Recover\n", "- Heal\n"),
        (CRD, "- bucket\n", "- region\n"),
        (CRD, "<= 52", "<= 40"),
        (CRD, "description: The bucket's region.", "pattern: x"),
        (CRD, "- ec\n", "- etc\n"),
    )
    assert sorted(interface.crd(files(RELEASES[0]), copy)) == [
        ": new rule size(self.metadata.name) <= 40",
        "name ec is gone",
        "spec.backup.continuous.window: default was 24h and is 12h",
        "spec.backup.retention.keepWeekly is gone",
        "spec.backup.s3.region: new pattern x",
        "spec.backup.s3: required was ['bucket'] and is ['region']",
        "spec.bootstrap.restore.s3.region: new pattern x",
        "spec.bootstrap.restore.s3: required was ['bucket'] and is ['region']",
        "spec.bootstrap.restore.source.s3.region: new pattern x",
        "spec.bootstrap.restore.source.s3: required was ['bucket', 'key'] and is ['region', 'key']",
        "spec.recovery.onQuorumLoss: enum was ['Wait', 'Recover'] and is ['Wait', 'Heal']",
        "spec.replicas: maximum was 9 and is 7",
    ]


def test_a_break_of_the_chart_values_is_found(edited):
    copy = edited(
        (VALUES, '"ambientS3"', '"ambient"'),
        (VALUES, '"split", "single"', '"split", "single", "more"'),
        (VALUES, '["integer", "null"]', '"integer"'),
    )
    narrowed = [
        f"max{what}: type was ['integer', 'null'] and is integer" for what in ("Rollouts", "Backups", "Defrags")
    ]
    assert interface.chart_values(files(RELEASES[0]), copy) == ["ambientS3 is gone", *narrowed]


def test_a_break_of_a_command_is_found(edited):
    copy = edited(
        (OPERATOR, 'envvar="POD_NAMESPACE", ', ""),
        (OPERATOR, "def run(\n", "def run(\n    needed: Annotated[str, typer.Option()],\n"),
        (PLUGIN, "def defrag(", "def defragment("),
        (PLUGIN, '= "1h"', '= "2h"'),
        (ARGUMENTS, ', "-y"', ""),
    )
    found = interface.commands(files(RELEASES[0]), copy)
    # Several commands share -y, and one of them shows it.
    assert [line for line in found if ": -y " not in line or " restore: " in line] == [
        "etcd-operator run: --leader-namespace from $POD_NAMESPACE is gone",
        "etcd-operator run: --needed is now needed",
        "kubectl-etcd changes: --since by default 1h is gone",
        "kubectl-etcd defrag is gone",
        "kubectl-etcd restore: -y is gone",
        "kubectl-etcd restore: -y without a value is gone",
    ]


def test_a_break_of_a_metric_is_found(edited):
    copy = edited(
        ("controllers/cluster/metrics.py", '"members_ready"', '"members_healthy"'),
        ("controllers/cluster/metrics.py", ', "phase")', ', "step")'),
        ("controllers/defrag_schedule/status.py", 'ClusterCounter("defrag_failures"', 'ClusterGauge("defrag_failures"'),
    )
    assert sorted(interface.metrics(files(RELEASES[0]), copy)) == [
        "etcd_operator_defrag_failures: type counter is gone",
        "etcd_operator_members_ready is gone",
        "etcd_operator_restore_phase: label phase is gone",
    ]


def test_a_renamed_reason_is_found_also_while_other_code_tests_for_it(edited):
    copy = edited(
        ("controllers/cluster/plan/actions.py", '"Lead"', '"MoveLeader"'),
        ("controllers/cluster/plan/rollout.py", '"Queued"', '"Lined"'),
        ("controllers/cluster/plan/__init__.py", '"Paused"', '"Suspended"'),
    )
    assert sorted(interface.reasons(reasons_of(RELEASES[0]), copy)) == [
        "Lead is gone",
        "Paused is gone",
        "Queued is gone",
    ]
