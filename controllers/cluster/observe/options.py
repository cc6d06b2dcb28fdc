"""Finds the mistakes in spec.options that etcd would exit for, before a member is restarted with them."""

import re
from difflib import get_close_matches

from common.errors import SpecError
from common.etcd.known_flags import known_flags
from common.etcd.versions import SERIES, Version

_LONGEST_ELECTION = 50_000


def check_options(options: dict[str, str], version: Version | None) -> None:
    """Without a version, a flag of any version passes. Raises SpecError."""
    all_series = [version.series] if version else SERIES
    known = {name: kind for series in all_series for name, kind in known_flags(series).items()}
    for name, value in options.items():
        field = f"spec.options.{name}"
        if name not in known:
            etcd = f"etcd {version.series}" if version else "etcd"
            raise SpecError(field, f"{etcd} has no such flag. {_advice(name, list(known))}")
        # The kubelet fills in $(VARIABLE).
        if "$(" not in value and not re.fullmatch(known[name].pattern, value):
            raise SpecError(field, f"etcd needs {known[name].description} here, and not {value[:100]!r}")
    _check_timing(options.get("heartbeat-interval", "100"), options.get("election-timeout", "1000"))


def _advice(name: str, known: list[str]) -> str:
    meant = get_close_matches(name[:100].removeprefix("experimental-"), known, n=1, cutoff=0.7)
    if meant:
        return f"Did you mean {meant[0]}? Otherwise remove it"
    return "Remove it. If your image does have it, set it as an ETCD_ variable in podTemplate"


def _check_timing(heartbeat: str, election: str) -> None:
    if not all(re.fullmatch("[1-9][0-9]{0,18}|0", value) for value in (heartbeat, election)):
        return
    if not 0 < 5 * int(heartbeat) <= int(election) <= _LONGEST_ELECTION:
        why = f"etcd needs at least five times the heartbeat-interval of {heartbeat}, and at most {_LONGEST_ELECTION}"
        raise SpecError("spec.options.election-timeout", why)
