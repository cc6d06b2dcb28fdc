"""What is shown of a value, and what is not."""

import json

import pytest
import yaml
from aetcd import rpc
from hypothesis import given, settings
from hypothesis import strategies as st

from cli.plugin.arguments import Style
from cli.plugin.comparison import Comparison
from cli.plugin.history import Change
from cli.plugin.summary import Summary
from cli.plugin.values import shown
from common.keys import as_hex
from tests.support.catalogs import at

KEY = b"/registry/secrets/shop/card"


def field(number, data):
    assert len(data) < 128
    return bytes([number << 3 | 2, len(data)]) + data


def protobuf(kind, fields):
    return b"k8s\0" + field(1, field(1, b"v1") + field(2, kind)) + field(2, field(1, field(1, b"card")) + fields)


def as_json(kind, **fields):
    return json.dumps({"apiVersion": "v1", "kind": kind} | fields).encode()


def compared(before, after, style=Style(), lease=0):  # noqa: B008
    return Comparison(KEY, rpc.KeyValue(value=before), rpc.KeyValue(value=after, lease=lease), style)


@pytest.mark.parametrize(
    "value",
    [
        protobuf(b"Secret", field(2, field(1, b"pin") + field(2, b"s3cret"))),
        protobuf(b"Secret", field(15, b"s3cret")),
        protobuf(b"Secret", field(2, b"s3cret")),
        as_json("Secret", data={"pin": "czNjcmV0"}),
        as_json("Secret", stringData="s3cret"),
        as_json("Secret", metadata={"annotations": {"last-applied-configuration": '{"pin": "s3cret"}'}}),
        b"kind: Secret\ndata: {pin: czNjcmV0}",
    ],
    ids=["protobuf", "a new field", "damaged", "json", "misshapen", "annotation", "yaml"],
)
def test_a_secret_is_masked_unless_asked_for(value):
    def tells(style):
        comparison = compared(b"", value, style)
        everything = f"{shown(KEY, value, style)} {comparison.dump()} {comparison.fields}"
        return "s3cret" in everything or "czNjcmV0" in everything

    assert not tells(Style()) and tells(Style(secrets=True))


def test_a_diff_of_a_secret_says_which_entries_changed():
    comparison = compared(as_json("Secret", data={"a": "1", "b": "2"}), as_json("Secret", data={"a": "1", "b": "3"}))
    assert [line for line in comparison.lines if line[0] in "+-"] == ["-  b: '*** (before)'", "+  b: '*** (after)'"]
    assert comparison.fields == ["data.b"]


def test_a_difference_that_cannot_be_shown_is_named():
    encrypted = compared(b"k8s:enc:aescbc:v1:key1:\x01", b"k8s:enc:aescbc:v1:key1:\x02")
    assert encrypted.lines == ["\\ The value differs: (encrypted by the API server with the aescbc key key1, 24 bytes)"]
    managed = [as_json("Pod", metadata={"managedFields": [name]}) for name in ("helm", "flux")]
    assert "only in managedFields" in compared(*managed).lines[0]
    assert "+  - flux" in compared(*managed, Style(managed_fields=True)).lines
    assert compared(b"a", b"a", lease=255).lines == ["\\ The lease was none, and is ff"]


def test_a_file_in_an_object_is_compared_line_by_line():
    files = [as_json("ConfigMap", data={"app.conf": f"größe = 1\nport = {port}\n"}) for port in (80, 81)]
    assert {"     größe = 1", "-    port = 80", "+    port = 81"} <= set(compared(*files).lines)


def test_a_kind_or_a_field_that_the_table_lacks_is_shown_by_number():
    body = yaml.safe_load(shown(b"", protobuf(b"Future", field(2, b"new")), Style()).text)
    assert body == {"apiVersion": "v1", "kind": "Future", "metadata": {"name": "card"}, "field 2": ["bmV3"]}


@settings(max_examples=60)
@given(st.text(st.characters() | st.sampled_from("\x1b\x9b\u202e\r\n\x85\ud800")), st.binary(max_size=40))
def test_no_value_steers_a_terminal(text, data):
    document = as_json("ConfigMap", data={text: text})
    for value in (document, text.encode(errors="surrogatepass"), data, protobuf(b"Pod", data), b"k8s:enc:" + data):
        assert shown(b"", value, Style(secrets=True)).text.replace("\n", "").replace("\t", "").isprintable()


def test_a_value_that_is_nested_too_deeply_is_shown_as_text():
    for depth in (500, 100_000):
        value = b'{"apiVersion": "v1", "kind": "Deep", "a": ' + b"[" * depth + b"]" * depth + b"}"
        assert shown(b"", value, Style()).format == "text"


@pytest.mark.parametrize(
    ("prefix", "first_row"),
    [
        (b"", "/registry/pods/"),
        (b"/registry/pods/", "/registry/pods/ci/"),
        (b"/registry/pods/ci/", "/registry/pods/ci/0"),
    ],
)
def test_the_summary_fits_a_screen_and_goes_one_level_below_the_prefix(prefix, first_row):
    summary = Summary(prefix)
    for number in range(100):
        for key in (b"/registry/pods/ci/%d" % number, b"/registry/pods/%d/a" % number, b"/registry/%d/a" % number):
            if key.startswith(prefix):
                summary.add(Change(1, at(0), "PUT", key, 0))
    lines = summary.lines()
    assert len(lines) == 14 and lines[1].split()[0] == first_row and "more)" in lines[-1]


@pytest.mark.parametrize("line", ["\tindented with a tab", "ends with a space "])
def test_white_space_does_not_fold_a_file_into_one_line(line):
    files = [as_json("ConfigMap", data={"app.conf": f"server\n{line}\nport {port}\n"}) for port in (80, 81)]
    assert [line for line in compared(*files).lines if line[0] in "+-"] == ["-    port 80", "+    port 81"]


@settings(max_examples=200)
@given(st.text(" \t\n\ra#ö\u202e", max_size=8))
def test_a_file_in_an_object_reads_back_exactly(text):
    assert yaml.safe_load(shown(b"", as_json("ConfigMap", data=text), Style()).text)["data"] == text


def test_half_of_a_surrogate_pair_from_json_is_shown_as_bytes():
    assert as_hex(json.loads(r'"\ud800"')) == r"\xed\xa0\x80"
