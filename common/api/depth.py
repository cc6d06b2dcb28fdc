"""How deep a template may be nested."""

from common.errors import SpecError

_DEEPEST = 50


def check_depth(template: object, field: str) -> None:
    """Raises SpecError."""
    if _is_deeper(template, _DEEPEST):
        raise SpecError(field, f"a template is nested more than {_DEEPEST} levels deep")


def _is_deeper(value: object, levels: int) -> bool:
    """Each object and each list is a level."""
    if not isinstance(value, dict | list):
        return False
    items = value.values() if isinstance(value, dict) else value
    return not levels or any(_is_deeper(item, levels - 1) for item in items)
