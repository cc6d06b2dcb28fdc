"""The CEL rules by which the API server refuses a spec that contradicts itself or its past."""

from common.api.model import Json, rules

_HEADLESS = "headlessServiceTemplate.metadata.name"


def _given(path: str) -> str:
    """CEL: the string at this dotted path is there and not empty."""
    root, *fields = path.split(".")
    return f"({root}{''.join(f'.?{field}' for field in fields)}.orValue('') != '')"


def _persistent(spec: str) -> str:
    return f"{spec}.storage.?persistence.orValue({spec}.?persistent.orValue(!has({spec}.storage.emptyDir)))"


def _checked_when_changed(longest: int, rule: str, message: str) -> Json:
    """A wrong value that is stored already must pass, or Kubernetes before 1.33 would refuse every write of status."""
    validation = {"rule": f"(oldSelf.hasValue() && oldSelf.value() == self) || {rule}", "message": message}
    validations = [validation | {"optionalOldSelf": True}]
    return {"type": "string", "maxLength": longest, "x-kubernetes-validations": validations}


def _cron_field(value: str) -> str:
    return rf"([-*?,]|/[0-9]+|\b(?i:{value})\b)+"


# The controllers check the rest, such as a date that never comes.
_CRON_VALUES = (
    "0*[1-5]?[0-9]",
    "0*(1?[0-9]|2[0-3])",
    "w?0*([12]?[0-9]|3[01])w?|l",
    "0*([0-9]|1[0-2])|jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec",
    "(l?0*[0-7]|sun|mon|tue|wed|thu|fri|sat)(#[0-9]+)?",
)
_CRON = r"\s+".join(map(_cron_field, _CRON_VALUES))
_CRON_NAME = "@(?i:hourly|daily|midnight|weekly|monthly|yearly|annually)"
SCHEDULE = _checked_when_changed(
    1000,
    rf"self.matches(r'^\s*(((CRON_)?TZ=\S*\s+)?({_CRON_NAME}|{_CRON}))?\s*$')",
    "a schedule is five cron fields (minute 0-59, hour 0-23, day 1-31, month 1-12 or jan, weekday 0-7 or sun),"
    " or a name such as @hourly",
)
TIME_ZONE = _checked_when_changed(
    100,
    "timestamp(0).getHours(self.trim()) >= 0",  # it fails for a zone that the API server does not know
    "a time zone is a name such as Europe/Berlin or UTC",
)
STORAGE = rules(
    (
        "!has(self.maxSize) || !has(self.size)"
        " || !quantity(string(self.maxSize)).isLessThan(quantity(string(self.size)))",
        "storage.maxSize is smaller than storage.size",
    )
)
SERVICE_NAME = rules(
    (
        r"self.matches(r'^\s*([a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?)?\s*$')",
        "a Service's name has at most 63 lower-case letters, digits and inner dashes",
    )
)
OBJECT_NAME = rules((r"!self.matches(r'[/%]|^\s*\.\.?\s*$')", "a name cannot contain / or %, or be . or .."))
PERMISSION = rules((f"{_given('self.prefix')} != {_given('self.key')}", "give either a prefix or a key, and not empty"))
_MAY_ISSUE = "self.?tls.?enabled.orValue(true)"
_HAS_CLIENT_CERTIFICATE = f"({_given('self.tls.clientSecret')} || ({_MAY_ISSUE} && !{_given('self.tls.serverSecret')}))"
SECURITY = rules(
    ("self.?enableAuth.orValue(false) || !has(self.users) || size(self.users) == 0", "users needs enableAuth"),
    (
        f"!self.?enableAuth.orValue(false) || {_given('self.rootPasswordSecret')} || {_HAS_CLIENT_CERTIFICATE}",
        "enableAuth needs rootPasswordSecret or tls.clientSecret",
    ),
    (
        f"!{_given('self.tls.peerTrustedCASecret')} || {_given('self.tls.peerSecret')} || {_MAY_ISSUE}",
        "tls.peerTrustedCASecret needs tls.peerSecret",
    ),
    (
        f"!{_given('self.tls.clientTrustedCASecret')} || {_HAS_CLIENT_CERTIFICATE}",
        "tls.clientTrustedCASecret needs tls.clientSecret",
    ),
    (
        f"!{_given('self.tls.caSecret')} || !self.?tls.?issuerRef.hasValue()",
        "tls.caSecret excludes tls.issuerRef",
    ),
)
DESTINATION = rules(("has(self.s3) != has(self.azure)", "give either s3 or azure"))
SOURCE = rules(("!has(self.s3) || !has(self.azure)", "give either s3 or azure"))
BOOTSTRAP = rules(
    ("!has(self.restore) || !has(self.join)", "give either restore or join"),
    (
        "!self.?empty.orValue(false) || !(has(self.restore) || has(self.join))",
        "empty excludes restore and join; remove it",
    ),
)
SPEC = rules(
    (
        f"self.replicas > 0 || {_persistent('self')} || self.?bootstrap.?join.hasValue()",
        "replicas: 0 would lose the data of an emptyDir cluster",
    ),
    (f"{_persistent('self')} == {_persistent('oldSelf')}", "storage.persistence is immutable"),
    (
        f"!has(self.storage.emptyDir) || !{_persistent('self')}",
        "storage.emptyDir contradicts storage.persistence: true",
    ),
    (f"!has(self.storage.maxSize) || {_persistent('self')}", "storage.maxSize needs PVCs: an emptyDir cannot grow"),
    (
        "!has(self.persistent) || self.storage.?persistence.orValue(self.persistent) == self.persistent",
        "persistent contradicts storage.persistence",
    ),
    (
        f"!{_given('self.storage.class')} || !{_given('self.storage.storageClass')}"
        " || self.storage.class == self.storage.storageClass",
        "storage.class contradicts storage.storageClass",
    ),
    (
        # orValue would hide the name's maxLength from the API server's estimate of the rule's cost.
        f"{_given(f'self.{_HEADLESS}')} == {_given(f'oldSelf.{_HEADLESS}')}"
        f" && (!{_given(f'self.{_HEADLESS}')} || self.{_HEADLESS} == oldSelf.{_HEADLESS})",
        "headlessServiceTemplate.metadata.name is immutable",
    ),
    (
        f"!{_given('self.security.tls.clientSecret')} || {_given('self.security.tls.serverSecret')}"
        " || has(self.external)",
        "tls.clientSecret needs tls.serverSecret",
    ),
    (
        "!has(self.external) || !self.?security.?enableAuth.orValue(false)"
        f" || {_given('self.security.rootPasswordSecret')} || {_given('self.security.tls.clientSecret')}",
        "with external, enableAuth needs rootPasswordSecret or tls.clientSecret",
    ),
    (
        "!self.?standby.orValue(false) || (has(self.backup) && !has(self.external))",
        "standby needs backup, and excludes external",
    ),
    ("has(self.external) == has(oldSelf.external)", "external cannot be added or removed; use another EtcdCluster"),
    (
        "!has(self.external) || !(self.?bootstrap.?restore.hasValue() || self.?bootstrap.?join.hasValue())",
        "external excludes bootstrap",
    ),
    (
        "!has(self.external) || size(self.?security.?users.orValue([])) == 0",
        "external excludes security.users: the operator changes no user of an etcd that it does not run",
    ),
)
