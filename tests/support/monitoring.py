"""The queries that the alerts and the dashboard make."""

import json
import re

import yaml

from sandbox.cache import CHECKOUT

ALERTS_FILE = CHECKOUT / "deploy/chart/files/alerts.yaml"
ALERTS = {rule["alert"]: rule for rule in yaml.safe_load(ALERTS_FILE.read_text())["groups"][0]["rules"]}
DASHBOARD = json.loads((CHECKOUT / "deploy/dashboard.json").read_text())
PANEL_QUERIES = [target["expr"] for panel in DASHBOARD["panels"] for target in panel["targets"]]


def metrics_in(*texts):
    return set(re.findall(r"\betcd_operator_\w+", " ".join(texts)))


QUERIED = metrics_in(*PANEL_QUERIES, *(rule["expr"] for rule in ALERTS.values()))
