"""What `kubectl etcd restore` writes into the annotation."""

from unittest.mock import AsyncMock

import pytest

from cli.plugin import restore, session
from cli.plugin.kubectl import Context
from cli.plugin.preview import Preview
from common.api.cluster import Cluster
from tests.support.plugin import plugin


@pytest.mark.parametrize(
    ("phase", "flags", "requested"),
    [
        ("Failed", [], "rev:3"),
        ("Failed", ["--skip-safety-backup"], "rev:3 --skip-safety-backup"),
        ("Preparing", ["--skip-safety-backup"], "rev:3 --skip-safety-backup"),
        ("Failed", [" --skip-safety-backup"], "rev:3 --skip-safety-backup"),  # quoted with the point
        ("Preparing", [], None),
        ("Restoring", ["--skip-safety-backup"], None),
    ],
)
def test_the_flag_is_passed_on_and_replaces_a_request_that_has_stopped_nothing(monkeypatch, phase, flags, requested):
    metadata = {"name": "main", "namespace": "team", "uid": "1"}
    kube = AsyncMock()
    kube.get.return_value = Cluster({"metadata": metadata, "status": {"restore": {"phase": phase}}}).raw
    monkeypatch.setattr(session, "context_of", AsyncMock(return_value=Context("test", "team")))
    monkeypatch.setattr(session, "Kube", lambda *_: kube)
    monkeypatch.setattr(restore, "preview", AsyncMock(return_value=Preview("rev:3", "", "")))
    plugin("restore", "main", "latest", "--yes", "--no-wait", *flags, code=0 if requested else 1)
    values = [call.args[1]["metadata"]["annotations"]["etcd.aenix.io/restore"] for call in kube.patch.await_args_list]
    assert [value.partition("#")[0] for value in values] == ([requested] if requested else [])
