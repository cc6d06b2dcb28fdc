"""Every alert, evaluated by promtool: it fires on its trouble, after its wait, and on nothing else."""

import json
import re
import subprocess
import sys

import pytest
import yaml

from sandbox import manifests, tools
from sandbox.cache import CHECKOUT
from sandbox.shell import call
from tests.support.monitoring import ALERTS, ALERTS_FILE, QUERIED, metrics_in

DAY = 86400
CERTIFICATE = 'certificate_expiry_timestamp_seconds,field="spec.security.tls.peerSecret"'
IN_USE = 'db_in_use_bytes,member="main-0"'
FAILURES = 'pass_failures_total,loop="backup"'
SLOW = 'disk_slow,member="main-0"'
HEALTHY = {
    **{f'leader,controller="{name}"': 1 for name in ("cluster", "backup", "defrag")},
    **dict.fromkeys(("cluster_ready", "cluster_initialized", "cluster_synchronized"), 1),
    **dict.fromkeys(("backup_ready", "backup_copies_ready", "backup_drill_passed"), 1),
    **dict.fromkeys(("cluster_paused", "backup_overdue", "backup_drill_overdue", "nospace_alarm"), 0),
    **dict.fromkeys(("members_wanted", "members_ready"), 3),
    "backup_change_log_lag_seconds": 9,
    "backup_change_log_interval_seconds": 10,
    'db_quota_bytes,member="main-0"': 100,
    IN_USE: 79,
    CERTIFICATE: 15 * DAY,
    FAILURES: 4,
    SLOW: 0,
    "leader_changes_total": 7,
    "members_spread": 1,
}
DOWN = {"cluster_ready": 0, "members_ready": 0}
# The alert, the minute at which it fires, and what differs from HEALTHY.
TROUBLES = [
    ("EtcdClusterNoQuorum", 2, DOWN),
    ("EtcdClusterMemberDown", 15, {"members_ready": 2}),
    ("EtcdClusterBackupOverdue", 5, {"backup_overdue": 1, "backup_ready": 0}),
    ("EtcdClusterBackupFailing", 15, {"backup_ready": 0, "backup_overdue": None}),
    ("EtcdClusterChangeLogBehind", 5, {"backup_change_log_lag_seconds": 81}),
    ("EtcdClusterDrillFailed", 15, {"backup_drill_passed": 0}),
    ("EtcdClusterDrillFailed", 15, {"backup_drill_passed": 0, "backup_drill_overdue": 1}),
    ("EtcdClusterDrillOverdue", 15, {"backup_drill_passed": None, "backup_drill_overdue": 1}),
    ("EtcdClusterCopyBehind", 15, {"backup_copies_ready": 0}),
    ("EtcdClusterStandbyNotReady", 30, DOWN | {"members_wanted": 0, "standby_ready": 0}),
    ("EtcdClusterSpaceShort", 10, {IN_USE: 81}),
    ("EtcdClusterOutOfSpace", 2, {"nospace_alarm": 1}),
    ("EtcdClusterNearMaxSize", 10, {'storage_cannot_grow,reason="NearMaxSize"': 1}),
    ("EtcdClusterCannotGrow", 15, {'storage_cannot_grow,reason="CannotExpand"': 1}),
    ("EtcdClusterSlowDisk", 5, {SLOW: 1}),
    ("EtcdClusterFrequentElections", 9, {"leader_changes_total": "0+1x60"}),
    ("EtcdClusterQuorumInOnePlace", 30, {"members_spread": 0}),
    ("EtcdClusterCertificateExpiring", 15, {CERTIFICATE: 13 * DAY}),
    ("EtcdClusterCertificateExpiring", 15, {CERTIFICATE: 0}),
    ("EtcdClusterChangeStuck", 30, {"cluster_synchronized": 0}),
    ("EtcdClusterChangeStuck", 30, DOWN | {"cluster_synchronized": 0, "cluster_initialized": 0}),
    *(("EtcdOperatorDown", 5, {f'leader,controller="{name}"': None}) for name in ("cluster", "backup", "defrag")),
    ("EtcdOperatorDown", 5, {'leader,controller="backup"': 0}),
    ("EtcdOperatorFailing", 16, {FAILURES: "0+4x60"}),
]
CALM = {
    "healthy": {},
    "hibernating": DOWN | {"members_wanted": 0},
    "paused": {"cluster_paused": 1, "cluster_synchronized": 0},
    "two rollouts": {"leader_changes_total": "0x50 1 2x9"},
    "shrinking": {"members_ready": 5},
    "a long interval": {"backup_change_log_lag_seconds": 590, "backup_change_log_interval_seconds": 600},
    "no backups": {name: None for name in HEALTHY if name.startswith("backup_")},
}


def series(changes, pod="a", job="ops/etcd-operator"):
    for key, value in (HEALTHY | changes).items():
        name, *labels = key.split(",")
        labels += [] if name == "leader" else ['etcd_namespace="team"', 'etcd_cluster="main"']
        selector = ",".join([*labels, f'pod="{pod}"', f'job="{job}"'])
        if value is not None:
            values = value if isinstance(value, str) else f"{value}x60"
            yield {"series": f"etcd_operator_{name}{{{selector}}}", "values": values}


def assert_fire(directory, inputs, expected, rules=ALERTS_FILE):
    """`expected` has, by minute, the one alert that fires then, or None."""
    checks = [
        {
            "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
            "eval_time": f"{minute}m",
            "exp_samples": [{"labels": f'{{alertname="{alert}"}}', "value": 1}] if alert else [],
        }
        for minute, alert in expected.items()
    ]
    test = {"interval": "1m", "input_series": list(inputs), "promql_expr_test": checks}
    (directory / "test.yaml").write_text(json.dumps({"rule_files": [str(rules)], "tests": [test]}))
    done = subprocess.run([tools.debian() / "promtool", "test", "rules", directory / "test.yaml"], capture_output=True)
    assert done.returncode == 0, (done.stdout + done.stderr).decode()


@pytest.mark.parametrize(("alert", "minute", "changes"), TROUBLES)
def test_a_trouble_fires_its_alert_and_no_other(tmp_path, alert, minute, changes):
    assert_fire(tmp_path, series(changes), {minute - 1: None, minute: alert, 60: alert})


def test_every_alert_has_such_a_test():
    assert {alert for alert, _, _ in TROUBLES} == ALERTS.keys()


@pytest.mark.parametrize("state", CALM)
def test_an_ordinary_state_fires_nothing(tmp_path, state):
    assert_fire(tmp_path, series(CALM[state]), {60: None})


def test_a_new_leader_does_not_start_the_wait_again(tmp_path):
    old = series({"members_ready": "2x9 stale"})
    new = series({"members_ready": "_x10 2x50"}, pod="b")
    assert_fire(tmp_path, [*old, *new], {15: "EtcdClusterMemberDown"})


def test_the_charts_rules_see_only_their_own_install(tmp_path):
    values = "podMonitor.enabled=true,prometheusRule.enabled=true,prometheusRule.runbookURL=https://wiki.example/etcd"
    text = call(tools.programs() / "helm", "template", "etcd-operator", manifests.CHART, "-n", "ops", "--set", values)
    specs = {item["kind"]: item.get("spec") for item in yaml.safe_load_all(text) if item}
    job = specs["PodMonitor"]["podMetricsEndpoints"][0]["relabelings"][0]["replacement"]
    (rules := tmp_path / "rules.yaml").write_text(json.dumps(specs["PrometheusRule"]))
    ours, theirs = series({'leader,controller="backup"': None}, job=job), series(DOWN, job="another")
    assert_fire(tmp_path, [*ours, *theirs], {60: "EtcdOperatorDown"}, rules)
    assert "https://wiki.example/etcd#no-quorum" in rules.read_text()


@pytest.mark.parametrize("alert", ALERTS)
def test_an_alert_links_to_a_runbook_of_its_own(alert):
    link = ALERTS[alert]["annotations"]["runbook_url"]
    page, _, anchor = link.partition("#")
    assert page == "docs/failure-modes.md"  # the chart replaces this path with prometheusRule.runbookURL
    sections = re.findall(r"(?ms)^## (.+?)$(.*?)(?=^## |\Z)", (CHECKOUT / page).read_text())
    runbooks = {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-"): text for heading, text in sections}
    assert re.findall(r"(?m)^Alert: `(\w+)`$", runbooks[anchor]) == [alert]
    assert f"[{alert}]({link.removeprefix('docs/')})" in (CHECKOUT / "docs/metrics.md").read_text()


def test_the_manual_lists_every_metric_and_alert_and_queries_use_no_other():
    # A process of its own, as other tests declare metrics too.
    program = """
import controllers.backup_schedule, controllers.cluster, controllers.defrag_schedule, controllers.runtime.host
import prometheus_client
print(prometheus_client.generate_latest().decode())"""
    declared, manual = metrics_in(call(sys.executable, "-c", program)), (CHECKOUT / "docs/metrics.md").read_text()
    assert declared >= QUERIED
    assert {f"etcd_operator_{name}" for name in re.findall(r"(?m)^\| `([a-z_]+)` \|", manual)} == declared
    assert set(re.findall(r"(?m)^\| \[(Etcd\w+)\]", manual)) == ALERTS.keys()
