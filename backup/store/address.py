"""A spec's S3 settings as people paste them from a provider's console. What has always worked keeps its meaning."""

import re
from dataclasses import dataclass
from urllib.parse import parse_qs, unquote, urlsplit

from backup.store.paths import MAX_KEY, root_key
from common.api.spec import S3
from common.errors import SpecError

AWS_REGION = r"[a-z]{2,4}(?:-[a-z]+)+-[0-9]{1,2}"
_URI = r"(?:s3a?|gs|oss|b2|r2)://|arn:aws[a-z-]*:s3:::"
_AWS = r"s3(?:[.-][a-z0-9-]+){0,2}\.amazonaws\.com(?:\.cn)?"
# Only at a known provider can a bucket be told from the rest of a host: `backups.storage.svc` may be the store itself.
_PROVIDERS = (
    _AWS,
    r"[a-z]{3}[0-9]\.digitaloceanspaces\.com",
    r"[a-z0-9-]+\.(?:linodeobjects|your-objectstorage)\.com",
    r"s3\.[a-z0-9-]+\.(?:backblazeb2\.com|wasabisys\.com|scw\.cloud|io\.cloud\.ovh\.net)",
    r"[0-9a-f]{32}(?:\.eu)?\.r2\.cloudflarestorage\.com",
    r"storage\.googleapis\.com",
)
_CONSOLE = r"(?:.+\.)?console\.(?:aws\.amazon|cloud\.google)\.com|dash\.cloudflare\.com|cloud\.digitalocean\.com"


@dataclass(frozen=True)
class Address:
    bucket: str
    prefix: str
    endpoint: str
    region: str


def address(s3: S3, field: str, last_key: str = "") -> Address:
    """`last_key` is that of the cluster's newest backup. Raises SpecError."""
    for name in ("bucket", "prefix", "endpoint", "region"):
        if len(getattr(s3, name).encode()) > MAX_KEY:
            raise SpecError(f"{field}.{name}", f"it is longer than {MAX_KEY} bytes")
    bucket, folder, region = _bucket(s3.bucket.strip(), f"{field}.bucket")
    prefix = s3.prefix.strip()
    if folder and prefix:
        raise SpecError(f"{field}.bucket", f"write only {bucket!r} here, and the whole path in the bucket in prefix")
    # Earlier releases took such a prefix as a folder's name. A cluster that already backs up there keeps doing so.
    if re.match(rf"(?i){_URI}|https?://", prefix) and not last_key.startswith(literal := root_key(prefix, "", "")):
        meant = _split(prefix)
        raise SpecError(
            f"{field}.prefix",
            f"it is a path inside the bucket, not an address. Write {meant[1] if meant else 'the path alone'!r}."
            f" To reach backups that were taken with the present value, write {'/' + literal!r}",
        )
    endpoint = _endpoint(s3.endpoint.strip(), bucket, f"{field}.endpoint")
    region = _region(s3.region.strip() or region, not endpoint or ".amazonaws." in endpoint, f"{field}.region")
    return Address(bucket, folder or prefix, endpoint, region)


def _bucket(text: str, field: str) -> tuple[str, str, str]:
    if re.fullmatch(r"arn:aws[a-z-]*:s3[a-z-]*:[a-z0-9-]*:[0-9]{12}:[a-zA-Z0-9/:.-]+", text):  # an access point
        return text, "", ""
    found = _split(text)
    if not found:
        raise SpecError(field, "write the bucket's name here, and the address of its store in endpoint")
    if not re.fullmatch(r"[a-zA-Z0-9._-]{1,255}", found[0]) or not found[0].strip("."):
        raise SpecError(field, f"{text!r} is not a bucket's name, which has only letters, digits, dots and hyphens")
    return found


def _split(text: str) -> tuple[str, str, str] | None:
    """The bucket, the folder and the region. None for a web address that is not AWS's."""
    region = ""
    if web := re.fullmatch(r"(?i)https?://([^/?#]+)/?([^?#]*)\??([^#]*).*", text):
        host, path, query = web[1].lower(), unquote(web[2]), parse_qs(web[3])
        if host.endswith("console.aws.amazon.com") and path.startswith("s3/buckets/"):
            text, region = f"{path.split('/')[2]}/{query.get('prefix', [''])[0]}", query.get("region", [""])[0]
        elif aws := re.fullmatch(rf"(?:(.+)\.)?({_AWS})", host):
            text, region = f"{aws[1] or ''}/{path}", next(iter(re.findall(rf"[.-]({AWS_REGION})\.", aws[2])), "")
        else:
            return None
    bucket, _, folder = re.sub(rf"(?i)^(?:{_URI})", "", text).lstrip("/").partition("/")
    return bucket, folder.removesuffix("*").strip("/"), region


def _endpoint(text: str, bucket: str, field: str) -> str:
    if not text:
        return ""
    try:
        url = urlsplit(text if "://" in text else f"https://{text}")
        valid = url.scheme in ("http", "https") and url.hostname and url.port != 0 and not re.search(r"\s", text)
    except ValueError:
        valid = False
    if not valid:
        raise SpecError(field, "it is not the address of a store; write it like https://s3.example.com:9000")
    if "@" in url.netloc:
        raise SpecError(field, "it has a user or a password in it; put the keys into credentialsSecret")
    host, path = url.netloc.lower(), url.path.rstrip("/")
    if re.fullmatch(_CONSOLE, host) or path.startswith("/browser/") or url.query:
        raise SpecError(field, "it is the address of a web console; write that of the S3 API, or nothing for AWS")
    known = "|".join(_PROVIDERS)
    if not re.fullmatch(known, host) and (found := re.fullmatch(rf"(.+?)\.({known})", host)):
        if found[1] == bucket.lower():
            host = found[2]
        elif ".amazonaws." not in found[2]:  # AWS has other kinds of names there
            raise SpecError(field, f"it names the bucket {found[1]!r}; write {url.scheme}://{found[2]}")
    if path.startswith(f"/{bucket}/"):
        raise SpecError(field, f"write {url.scheme}://{host} here, and the path in the bucket in prefix")
    return f"{url.scheme}://{host}{path.removesuffix(f'/{bucket}')}"


def _region(text: str, at_aws: bool, field: str) -> str:
    """Other makers' stores name their regions freely, and may mind the letter case."""
    found = re.fullmatch(rf"(?:.*[\s(])?({AWS_REGION})\)?", text.lower())
    if found and (at_aws or len(found[1]) < len(text)):
        return found[1]
    if not re.fullmatch(r"[a-zA-Z0-9-]{0,63}", text):
        raise SpecError(field, f"{text!r} is not a region's code; write it like eu-west-1")
    return text
