"""The value of the annotation etcd.aenix.io/restore-keys."""

import fnmatch
import re
from collections.abc import Callable
from typing import Annotated, Self

from pydantic import ConfigDict, Field, ValidationError

from common.api.model import Model
from common.errors import SpecError
from common.keys import unescape

KIND = "restore-keys"
LONGEST = 8192
LAST_REVISION = 2**63 - 1
_EXAMPLE = '{"point": "rev:283", "prefixes": ["/tenant-a/"]}'
_FIELDS = "point, prefixes, match, keys, onlyMissing, leased, unchangedSince and id"
NotEmpty = Annotated[str, Field(min_length=1)]


class KeyRequest(Model):
    # A misspelt field would widen the choice.
    model_config = ConfigDict(extra="forbid")

    point: str
    prefixes: list[NotEmpty] = Field(default_factory=list)
    match: list[NotEmpty] | str = ""
    """Globs on the whole key. A key under a prefix must match one."""
    keys: list[NotEmpty] = Field(default_factory=list)
    """Exact keys, which are chosen whatever `prefixes` and `match` say."""
    only_missing: bool = False
    leased: bool = False
    """Also writes keys that have a lease, or had one at the point."""
    unchanged_since: int | None = Field(None, ge=1, le=LAST_REVISION)
    """A key that was put or deleted after this revision is left alone."""
    id: str | int = ""
    """Only makes the request new."""

    @classmethod
    def parse(cls, value: str) -> Self:
        if len(value) > LONGEST:
            raise SpecError(KIND, f"the value is longer than {LONGEST} characters; choose many keys by a prefix")
        try:
            request = cls.model_validate_json(value)
        except ValidationError as error:
            raise SpecError(KIND, _explained(error)) from None
        if not (request.prefixes or request.keys):
            raise SpecError(KIND, f"no key is chosen; give prefixes or keys, as in {_EXAMPLE}")
        if "match" in request.model_fields_set and not request.match:
            raise SpecError(KIND, "match: it is empty; give a glob, or leave it out to choose the whole prefixes")
        if request.match and not request.prefixes:
            raise SpecError(KIND, "match narrows prefixes, so give one")
        return request

    @property
    def globs(self) -> list[str]:
        return list(filter(None, [self.match])) if isinstance(self.match, str) else self.match

    @property
    def needles(self) -> list[bytes]:
        """Every chosen key contains one of these."""
        return [unescape(text) for text in (*self.keys, *self.prefixes)]

    def chooser(self) -> Callable[[bytes], bool]:
        """Returns the test of whether a key is chosen."""
        keys = set(map(unescape, self.keys))
        prefixes = tuple(map(unescape, self.prefixes))
        patterns = (fnmatch.translate(_text(unescape(glob))) for glob in self.globs)
        matches = re.compile("|".join(patterns)).match
        return lambda key: key in keys or (key.startswith(prefixes) and bool(matches(_text(key))))

    def undo(self, point: str) -> Self:
        """The request that takes this one back, given the point of its undo. It must delete what this one has put."""
        return self.model_copy(update={"point": point, "only_missing": False, "unchanged_since": None, "id": ""})


def _explained(error: ValidationError) -> str:
    first = error.errors()[0]
    if first["loc"][:1] == ("prefixes",) and first["type"].endswith("too_short"):
        return "an empty prefix is refused; to bring back every key, restore the whole cluster"
    if first["type"] == "extra_forbidden":
        return f"the field {first['loc'][0]!r} is none of {_FIELDS}"
    where = f"{first['loc'][0]}: " if first["loc"] else ""
    return f"{where}{first['msg']}; write JSON like {_EXAMPLE}"


def _text(key: bytes) -> str:
    return key.decode(errors="surrogateescape")
