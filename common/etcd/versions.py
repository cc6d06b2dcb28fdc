"""etcd versions: how they are spelled, and which version may follow which."""

import re
from typing import NamedTuple, Self


class Version(NamedTuple):
    major: int
    minor: int
    patch: int

    @classmethod
    def parse(cls, text: str) -> Self:
        found = re.fullmatch(r"v?([0-9]{1,4})\.([0-9]{1,4})\.([0-9]{1,4})([-+_][\w.+-]*)?", text.strip())
        if not found:
            raise ValueError(f"{text!r} is not a version; write it like {DEFAULT}")
        return cls(int(found[1]), int(found[2]), int(found[3]))

    @property
    def series(self) -> str:
        return f"{self.major}.{self.minor}"

    def __str__(self) -> str:
        return f"v{self.major}.{self.minor}.{self.patch}"


NEWEST = {"3.5": Version(3, 5, 37), "3.6": Version(3, 6, 18), "3.7": Version(3, 7, 5)}
"""Of each supported minor version, the newest release that the operator is tested with."""
DEFAULT = NEWEST["3.6"]
OLDEST = Version(3, 5, 11)  # the first with /livez and /readyz
SERIES = tuple(NEWEST)
# What every member must run before the next minor, from etcd's upgrade guides.
MINIMUM_BEFORE_UPGRADE = {"3.5": Version(3, 5, 32), "3.6": Version(3, 6, 11)}
# Before these releases, a defragmentation that meets a snapshot from the leader can corrupt the member's data.
SAFE_TO_DEFRAGMENT = {"3.5": Version(3, 5, 23), "3.6": Version(3, 6, 5)}


def defrag_fix(running: Version) -> Version | None:
    """The release to upgrade to, if a defragmentation can corrupt this one's data."""
    fixed = SAFE_TO_DEFRAGMENT.get(running.series, SAFE_TO_DEFRAGMENT["3.5"])
    return fixed if running < fixed else None


def image_version(image: str) -> Version | None:
    """The version in an image's tag, if the tag is one."""
    _, _, tag = image.strip().partition("@")[0].rpartition("/")[2].partition(":")
    try:
        return Version.parse(tag)
    except ValueError:
        return None


def required_versions(running: Version, wanted: Version) -> list[str]:
    """The versions that a cluster must run next on its way; none when it can go there directly."""
    if wanted.minor < running.minor:
        return [f"the newest v3.{minor}" for minor in range(running.minor - 1, wanted.minor, -1)[:3]]
    minimums = (minimum for minimum in MINIMUM_BEFORE_UPGRADE.values() if running.minor <= minimum.minor < wanted.minor)
    return [f"{minimum} or a later v{minimum.series}" for minimum in minimums if running < minimum]
