"""Merge patches and server-side apply. Neither changes its arguments."""

from itertools import chain

_LIST_KEYS = {"conditions": "type", "ownerReferences": "uid"}
"""Every other list is replaced as a whole, and so is a selector."""


def merged(found, patch):
    if not isinstance(patch, dict):
        return patch
    result = dict(found) if isinstance(found, dict) else {}
    for name, value in patch.items():
        if value is None:
            result.pop(name, None)
        else:
            result[name] = merged(result.get(name), value)
    return result


def applied(found, wanted, before, others):
    """`before` is what this manager applied last, and `others` is what each of the other managers did."""
    result = dict(found)
    for name in {**before, **wanted}:
        value = wanted.get(name)
        theirs = [other[name] for other in others if name in other]
        if name in _LIST_KEYS:
            key = _LIST_KEYS[name]
            items = _by(key, found.get(name)) | _by(key, value)
            dropped = _by(key, before.get(name)).keys() - _by(key, chain(value or (), *theirs)).keys()
            result[name] = [item for id, item in items.items() if id not in dropped]
        elif isinstance(wanted.get(name, before.get(name)), dict) and name != "selector":
            result[name] = applied(found.get(name, {}), value or {}, before.get(name) or {}, theirs)
        elif value is not None:
            result[name] = value
        elif not theirs:
            result.pop(name, None)
        if value is None and result.get(name) in ({}, []):
            del result[name]
    return result


def _by(key, items):
    return {item[key]: item for item in items or ()}
