"""The requests that bring back the keys of one burst, and no other."""

import json
from bisect import bisect_left
from collections.abc import Callable, Iterator

from cli.plugin.activity import Activity, Burst, directory
from common.api.key_request import LONGEST, KeyRequest
from common.keys import escape, shared_prefix

_ROOM = LONGEST - 512  # the rest is for the request's other fields

Choice = dict[bytes, bool]
"""Keys and prefixes, with True for a prefix."""


def requests_for(burst: Burst, activity: Activity) -> list[KeyRequest]:
    requests = []
    for revision, keys in burst.steps().items():
        # A namespace or a definition is deleted last, and must be back first.
        keys.sort(key=lambda key: key != burst.first.key)
        for part in _parts(_choice(keys, revision, activity)):
            prefixes = [escape(text) for text, is_prefix in part.items() if is_prefix]
            exact = [escape(text) for text, is_prefix in part.items() if not is_prefix]
            requests.append(
                KeyRequest(point=burst.point_at(revision), prefixes=prefixes, keys=exact, only_missing=True)
            )
    return requests


def _choice(keys: list[bytes], revision: int, activity: Activity) -> Choice:
    """Exact keys if they fit into one request. Otherwise prefixes under which nothing else has been deleted since."""
    choice = dict.fromkeys(keys, False)
    for stem in (directory, activity.family):
        if sum(map(_length, choice)) <= _ROOM:
            break
        later = {each.key for each in activity.deletions if each.change.revision > revision and not each.leased}
        others = sorted(later.difference(keys))
        choice = dict(_widened(key, stem, others) for key in keys)
    return choice


def _widened(key: bytes, stem: Callable[[bytes], bytes], others: list[bytes]) -> tuple[bytes, bool]:
    index = bisect_left(others, key)
    neighbours = others[max(0, index - 1) : index + 1]
    length = max(1, len(stem(key)), *(len(shared_prefix(key, other)) + 1 for other in neighbours))
    return key[:length], length < len(key)


def _parts(choice: Choice) -> Iterator[Choice]:
    part: Choice = {}
    size = 0
    for text, is_prefix in choice.items():
        if part and size + _length(text) > _ROOM:
            yield part
            part = {}
            size = 0
        part[text] = is_prefix
        size += _length(text)
    yield part


def _length(text: bytes) -> int:
    return len(json.dumps(escape(text))) + 1
