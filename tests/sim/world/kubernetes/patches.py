"""Merge patches and server-side apply. Neither changes its arguments."""

from itertools import chain

_LIST_KEYS = {"conditions": "type", "ownerReferences": "uid", "ports": "port"}
_LIST_KEYS |= dict.fromkeys(("containers", "initContainers", "volumes"), "name")
"""An item of these is replaced as a whole. So is every other list, and a selector."""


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
    """`before` is what this manager applied last, and `others` is what each of the other managers did.

    A manager owns a field for as long as that has the value which it applied.
    """
    result = dict(found)
    for name in {**before, **wanted}:
        value = wanted.get(name)
        theirs = [other[name] for other in others if name in other]
        if name in _LIST_KEYS:
            key = _LIST_KEYS[name]
            items = _interleaved(_by(key, found.get(name)), _by(key, value))
            dropped = _by(key, before.get(name)).keys() - _by(key, chain(value or (), *theirs)).keys()
            result[name] = [item for id, item in items.items() if id not in dropped]
        elif isinstance(wanted.get(name, before.get(name)), dict) and name != "selector":
            result[name] = applied(found.get(name, {}), value or {}, before.get(name) or {}, theirs)
        elif value is not None:
            result[name] = value
        elif result.get(name) == before.get(name) and result.get(name) not in theirs:
            result.pop(name, None)
        if value is None and result.get(name) in ({}, []):
            del result[name]
    return result


def _interleaved(found, wanted):
    """The wanted items are in their order, and the others keep their places among them."""
    items = {}
    waiting = iter(wanted)
    for id, item in found.items():
        if id not in wanted:
            items[id] = item
        while id not in items:
            following = next(waiting)
            items[following] = wanted[following]
    return items | wanted


def _by(key, items):
    return {item[key]: item for item in items or ()}
