"""Manifests as people save them, reports, and advice that must not mislead."""

import json

import pytest

from cli.plugin.advice import advise
from cli.plugin.arguments import as_typer_reads
from cli.plugin.ctl import _environment, _piped
from cli.plugin.files import FileError, ManifestFile
from cli.plugin.report import without_secrets
from cli.plugin.terminal import paint
from cli.plugin.usage import Usage
from common.api.key_request import KeyRequest
from common.errors import SpecError
from tests.support.plugin import plugin
from tests.unit.cli.plugin.test_stories import cluster

MANIFEST = """---
kind: Secret
metadata: {name: s3}
data: {a: YQ==}
stringData: {b: b}
---
kind: EtcdCluster
metadata: {name: main}
spec: {backup: {s3: {bucket: backups, credentialsSecret: absent}}}
"""


def test_usage_adds_up_by_prefix_and_no_key_steers_the_terminal():
    usage = Usage(b"")
    for key, size in ((b"/a/x/1", 10), (b"/a/x/2/deep", 20), (b"/\x1b/1", 70), (b"flat", 100)):
        usage.add(key, size, 2)
    rows = [(name, keys, len(bar)) for name, keys, _, bar in usage.rows(usage.size)]
    assert rows == [("(all keys)", 4, 20), (r"  /\x1b/", 1, 7), ("  /a/", 2, 3), ("    /a/x/", 2, 3)]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_manifest_reads_the_same_however_it_was_saved(tmp_path, encoding):
    (path := tmp_path / "main.yaml").write_text(MANIFEST, encoding, newline="\r\n")
    manifest = ManifestFile.read(str(path))
    assert manifest.cluster("team").spec.backup.s3.bucket == "backups"
    assert manifest.secrets == {"s3": {"a": b"a", "b": b"b"}}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (MANIFEST * 2, "has 2"),
        ("just words", "Kubernetes objects"),
        ("a: [s3cret", "not valid YAML in line 1$"),
        (MANIFEST.replace("bucket: backups,", ""), "backup.s3.bucket"),
        ("#" * 2**23, "4 MiB"),
    ],
    ids=range(5),
)
def test_a_wrong_manifest_is_refused_with_its_cause(tmp_path, text, cause):
    (path := tmp_path / "main.yaml").write_text(text)
    with pytest.raises(FileError, match=cause):
        ManifestFile.read(str(path))


def test_a_manifest_needs_a_kubeconfig_only_for_the_secrets_that_it_lacks(tmp_path, monkeypatch):
    (path := tmp_path / "main.yaml").write_text(MANIFEST)
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "none"))
    assert "'absent' is not in the file" in plugin("backups", "-f", path, code=1).stderr
    assert "either" in plugin("backups", "main", "-f", path, code=2).stderr


@pytest.mark.parametrize(
    ("request_", "cause"),
    [
        ({"prefixes": []}, "no key is chosen"),
        ({"prefixes": ["/a/", ""]}, "empty prefix"),
        ({"prefixes": ["/a/"], "match": [""]}, "match: "),
        ({"prefixes": ["/a/"], "match": []}, "match: .* leave it out"),
        ({"prefixes": ["/a/"], "match": ""}, "match: .* leave it out"),
        ({"keys": []}, "no key is chosen"),
        ({"keys": [""]}, "keys: "),
        ({"keys": ["/a"], "match": "*"}, "match narrows"),
        ({"keys": ["/a"], "unchangedSince": 0}, "unchangedSince: "),
        ({"prefixes": "/a/"}, "prefixes: Input should be a valid array"),
        ({"prefixes": ["/a/"], "matches": "x"}, "'matches' is none of"),
        ({"prefixes": ["a" * 9000]}, "8192"),
    ],
)
def test_a_wrong_choice_of_keys_is_refused(request_, cause):
    with pytest.raises(SpecError, match=cause):
        KeyRequest.parse(json.dumps({"point": "latest"} | request_))


def test_etcdctl_gets_its_own_words_and_no_password_of_roots_for_another_user(tmp_path):
    assert as_typer_reads(["-n", "a", "ctl", "main", "--", "-n=1", "--version"])[-3:] == ["--", "-n=1", "--version"]
    settings = {"user": "root", "password": "s3cret", "dial-timeout": "30s"}
    assert _environment(settings, ["get", "user"], 1)["ETCDCTL_PASSWORD"] == "s3cret"
    assert not [name for name in _environment(settings, ["--user=a", "--dial-timeout", "1s"], 1) if "ETCDCTL" in name]
    _piped(path := tmp_path / "key", b"private")
    assert [path.read_bytes() for _ in range(20)] == [b"private"] * 20 and path.is_fifo()


def test_a_report_leaves_out_where_people_put_credentials():
    sidecar = {"name": "agent", "args": ["--token=s3cret"], "env": [{"name": "TOKEN", "value": "s3cret"}]}
    annotations = {"kubectl.kubernetes.io/last-applied-configuration": "s3cret", "etcd.aenix.io/backup": "now"}
    pod = {"metadata": {"annotations": annotations}, "containers": [sidecar, {"name": "etcd", "args": ["--name"]}]}
    text = str(without_secrets(pod))
    assert "s3cret" not in text and all(word in text for word in ("TOKEN", "--name", "now"))


def test_colour_is_for_terminals_and_follows_no_color(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("NO_COLOR", "")
    assert paint("a", "red") == "a"
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    assert paint("a", "red") != "a"
    monkeypatch.setenv("NO_COLOR", "1")
    assert paint("a", "red") == "a"


def test_over_intact_data_a_wrong_spec_is_to_be_reverted_and_nothing_restored():
    seen = cluster(("Ready", "False", "NoQuorum"), ("Synchronized", "False", "InvalidSpec"), ready=False)
    (advice,) = advise(seen, "")
    assert "revert the spec" in advice and "kubectl etcd restore" not in advice
