"""Which of a user's labels and annotations can go onto the cluster's objects."""

import re
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Annotated, Literal

from pydantic import AfterValidator

from common.api.names import GROUP

Part = Literal["labels", "annotations"]

_OURS = (
    "changed claim-template copied gate-image job lineage made-for nudge operation peers permit queue record serving"
    " rotated-for template-without-quota"
)
RESERVED = frozenset(
    {
        *(f"{GROUP}/{key}" for key in (*_OURS.split(), "plan-checksum", "template", "trusts")),
        *("statefulset.kubernetes.io/pod-name", "apps.kubernetes.io/pod-index", "controller-revision-hash"),
        *("batch.kubernetes.io/job-name", "batch.kubernetes.io/controller-uid", "job-name", "controller-uid"),
        *("pv.kubernetes.io/bind-completed", "pv.kubernetes.io/bound-by-controller", "kubernetes.io/config.mirror"),
    }
)
"""The operator and Kubernetes keep state under these keys."""

_ARGO_CD = {
    "argocd.argoproj.io/sync-options": ("Prune=false", "Delete=false"),
    "argocd.argoproj.io/compare-options": ("IgnoreExtraneous",),
}

_MAX_SIZE = 96 * 2**10  # two such maps and the record must fit into an object's 256 KiB
_WORD = r"[A-Za-z0-9](?:[-\w.]{0,61}[A-Za-z0-9])?"
_DOMAIN = r"(?=[^/]{1,253}/)[a-z0-9](?:[-a-z0-9]*[a-z0-9])?(?:\.[a-z0-9](?:[-a-z0-9]*[a-z0-9])?)*"
_KEY, _VALUE = re.compile(f"(?:{_DOMAIN}/)?{_WORD}", re.ASCII), re.compile(f"(?:{_WORD})?", re.ASCII)


def invalid(part: Part, given: Mapping[str, str]) -> dict[str, str]:
    """Why the API server would refuse an object with this key, by key."""
    if sum(len(key) + len(value.encode()) for key, value in given.items()) > _MAX_SIZE:
        return dict.fromkeys(given, f"together they are larger than {_MAX_SIZE // 1024} KiB")
    faults = {}
    for key, value in given.items():
        if not _KEY.fullmatch(key if part == "labels" else key.lower()):
            faults[key] = f"{key[:100]!r} is not a valid key"
        elif part == "labels" and not _VALUE.fullmatch(value):
            faults[key] = f"{value[:100]!r} is not a valid value for the label {key}"
    return faults


def declared(spec: Mapping[str, object]) -> Iterator[tuple[str, Part, Mapping[str, str]]]:
    """Each map of labels or annotations in a spec as the user wrote it, with its path."""
    templates = ("pod", "jobPod", "service", "headlessService", "podDisruptionBudget", "storage.volumeClaim")
    parts: tuple[Part, ...] = ("labels", "annotations")
    for path in ("spec", *(f"spec.{template}Template.metadata" for template in templates)):
        for part in parts:
            found: object = spec
            for key in (*path.split(".")[1:], part):
                found = found.get(key) if isinstance(found, Mapping) else None
            if isinstance(found, Mapping):
                yield f"{path}.{part}", part, found


def never_pruned(annotations: Mapping[str, str]) -> dict[str, str]:
    """The annotations that keep Argo CD from deleting an object, with the other options that it has there.

    Argo CD takes an object without an owner for its own, if the instance label has the name of an Application.
    """
    protection = {}
    for key, ours in _ARGO_CD.items():
        names = {option.partition("=")[0] for option in ours}
        given = [option.strip() for option in annotations.get(key, "").split(",")]
        others = [option for option in given if option and option.partition("=")[0] not in names]
        protection[key] = ",".join([*others, *ours])
    return protection


def _usable(part: Part, given: dict[str, str]) -> dict[str, str]:
    """One wrong key must not keep every object, and with them the record, from being written."""
    left_out = invalid(part, given).keys() | RESERVED
    return {key: value for key, value in given.items() if key not in left_out}


Labels = Annotated[dict[str, str], AfterValidator(partial(_usable, "labels"))]
Annotations = Annotated[dict[str, str], AfterValidator(partial(_usable, "annotations"))]
