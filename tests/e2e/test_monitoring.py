"""A real Prometheus scrapes the operator, and answers the dashboard's and the alerts' queries."""

import json
import re

from tests.support import pki
from tests.support.monitoring import ALERTS, DASHBOARD, PANEL_QUERIES, QUERIED
from tests.support.node import OPERATOR, kubectl, wait

# These are about no cluster, three members, volumes that should grow, copies and a standby.
ABSENT = ("leader", "members_spread", "storage_cannot_grow", "backup_copies_ready", "standby_ready")
EXPECTED = QUERIED - {f"etcd_operator_{name}" for name in ABSENT}


def test_every_query_is_answered_and_a_deleted_cluster_leaves_no_series(cluster, prometheus):
    def query(expression):
        expression = expression.replace("$namespace", cluster.namespace).replace("$cluster", ".*")
        return prometheus("query", query=expression)["result"]

    def exported():
        return {series["metric"]["__name__"] for series in query('{etcd_namespace="$namespace"}')}

    # Its one fault is a certificate that ends soon.
    ca, names = pki.authority("ca"), [f"main-0.main-headless.{cluster.namespace}.svc"]
    tls = {"serverSecret": cluster.secret("server", **ca.issue("etcd", names, days=(-1, 3)).secret(ca))}
    backup = {"s3": cluster.s3(), "continuous": {}, "drill": {"schedule": "* * * * *"}}
    cluster.apply(replicas=1, security={"tls": tls}, backup=backup).settled()
    assert cluster.finished("restore", "no-such-backup")["phase"] == "Failed"
    cluster.request("drill", "now")
    cluster.wait_for("BackupVerified")
    wait(lambda: exported() >= EXPECTED)

    for expression in PANEL_QUERIES:
        assert query(expression), expression
    stats = {panel["title"]: panel["targets"][0]["expr"] for panel in DASHBOARD["panels"] if panel["type"] == "stat"}
    counts = dict.fromkeys(stats, "0") | {"Clusters": "1", "Controllers led": "3"}
    wait(lambda: {title: query(expression)[0]["value"][1] for title, expression in stats.items()} == counts)
    for variable in DASHBOARD["templating"]["list"][1:]:
        selector, label = re.fullmatch(r"label_values\((.+), (\w+)\)", variable["query"]).groups()
        assert getattr(cluster, {"cluster": "name"}.get(variable["name"], "namespace")) in {
            series["metric"][label] for series in query(selector)
        }

    def is_active(rule):
        return any(s["metric"].get("etcd_namespace") in (None, cluster.namespace) for s in query(rule["expr"]))

    active = {alert for alert, rule in ALERTS.items() if is_active(rule)}
    assert active - {"EtcdOperatorFailing"} == {"EtcdClusterCertificateExpiring"}
    (group,) = prometheus("rules")["groups"]
    assert {rule["health"] for rule in group["rules"]} == {"ok"}
    summaries = [alert["annotations"]["summary"] for alert in prometheus("alerts")["alerts"]]
    assert any(text.startswith(f"{cluster.namespace}/main has a certificate in spec.security") for text in summaries)

    logs = kubectl("logs", "-n", OPERATOR, "-l", "app.kubernetes.io/name=etcd-operator", "--tail=-1")
    ours = [json.loads(line) for line in logs.splitlines() if f'"cluster": "{cluster.namespace}/main"' in line]
    assert all({"time", "level", "message", "controller"} <= line.keys() for line in ours)
    assert {"Founding", "BackedUp", "DrillPassed"} <= {line.get("reason") for line in ours}

    cluster.kubectl("delete", "ec", "main")
    wait(lambda: not exported())
    assert [series["value"][1] for series in query("min(up)")] == ["1"]
