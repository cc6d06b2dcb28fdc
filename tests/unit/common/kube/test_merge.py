"""The merge of a user's template: the same result as the plain way, in work that grows with the input."""

import copy
import cProfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from common.errors import SpecError
from common.kube.merge import strategic_merge

KEYS = {"env": ["name"], "ports": ["containerPort", "port", "name"]}


def plain_merge(base, patch):
    merged = {} if patch.get("$patch") == "replace" else dict(base)
    for key, value in patch.items():
        old = merged.get(key)
        if key == "$patch" or value is None or (isinstance(value, dict) and value.get("$patch") == "delete"):
            merged.pop(key, None)
        elif isinstance(value, dict):
            merged[key] = plain_merge(old if isinstance(old, dict) else {}, value)
        elif key in KEYS and is_objects(value):
            merged[key] = plain_list(old if is_objects(old) else [], value, KEYS[key])
        else:
            merged[key] = value
    return merged


def plain_list(base, patch, keys):
    merged = [] if {"$patch": "replace"} in patch else list(base)
    for item in (item for item in patch if item != {"$patch": "replace"}):
        key = next((key for key in keys if key in item), None)
        same = [i for i, old in enumerate(merged) if isinstance(item.get(key), str | int) and old.get(key) == item[key]]
        at = same[0] if same else len(merged)
        old = merged[at] if same else {}
        merged[at : at + 1] = [] if item.get("$patch") == "delete" else [plain_merge(old, item)]
    return merged


def is_objects(value):
    return isinstance(value, list) and all(isinstance(item, dict) for item in value)


def objects(depth):
    names = st.sampled_from(["a", "a", "b", 1, None, ["a"]])
    fields = {
        "name": names,
        "port": names,
        "$patch": st.sampled_from(["delete", "replace"]),
        "value": st.integers(0, 9),
    }
    if depth:
        lists = st.lists(objects(depth - 1), max_size=5)
        fields |= {"env": lists | names, "ports": lists, "inner": objects(depth - 1) | st.none()}
    return st.fixed_dictionaries({}, optional=fields)


@settings(derandomize=True, database=None, max_examples=150)
@given(objects(2), objects(2))
def test_it_equals_the_plain_merge_and_changes_neither_input(base, patch):
    before = copy.deepcopy((base, patch))
    assert strategic_merge(base, patch) == plain_merge(base, patch)
    assert (base, patch) == before


def test_a_port_is_found_under_the_name_that_an_earlier_entry_gave_it():
    base = {"ports": [{"port": 1, "name": "a"}, {"port": 2, "name": "b"}]}
    patch = {"ports": [{"port": 1, "name": "b"}, {"name": "b", "x": 1}, {"name": "a"}]}
    assert strategic_merge(base, patch) == plain_merge(base, patch)


@pytest.mark.parametrize(
    "template",
    [
        pytest.param(lambda names: {"env": [{"name": name} for name in names]}, id="many entries"),
        pytest.param(
            lambda names: {"containers": [{"name": "etcd", "env": [{"name": name}]} for name in names]},
            id="one container many times",
        ),
    ],
)
def test_twice_the_entries_take_twice_the_calls(template):
    def calls(count):
        with cProfile.Profile() as profile:
            strategic_merge({}, template([f"N{number}" for number in range(count)]))
        return sum(entry.callcount for entry in profile.getstats())

    assert calls(1000) < 2.1 * calls(500)


def test_a_template_that_is_nested_without_end_is_refused():
    patch = {}
    for _ in range(900):
        patch = {"env": [patch]}
    with pytest.raises(SpecError, match="more than 50 levels"):
        strategic_merge({}, patch)
