"""Where a tenant may use the operator's own cloud identity, and where the plugin may use its user's."""

import re
import shlex

from backup.store.address import AWS_REGION, Address
from backup.store.azure.address import AzureAddress, is_microsofts, parse_url
from backup.store.paths import is_within, root_key
from backup.store.settings import ambient_endpoint
from common.api.spec import S3, Azure
from common.errors import SpecError

_NO_AWS_REGION = "without a credentialsSecret it must be an AWS region such as eu-west-1"


def places(flag: str) -> list[str]:
    """The addresses in the value of --ambient-s3 or --ambient-azure."""
    return [place.strip() for place in flag.split(",") if place.strip()]


def confine_s3(s3: S3, parsed: Address, path: str, field: str, flag: str, namespace: str) -> str:
    """Returns the namespace's folder in the bucket. Raises SpecError unless the path lies under that."""
    if not places(flag):
        raise SpecError(f"{field}.credentialsSecret", "is needed, because the operator runs without --ambient-s3")
    allowed = ["s3://" + root_key(place.removeprefix("s3://"), namespace, "") for place in places(flag)]
    url = f"s3://{parsed.bucket}/{path}"
    folder = next((folder for folder in allowed if _lies_under(url, folder)), None)
    if "/" in parsed.bucket or not folder:
        raise _outside(field, allowed, url)
    # A request signed by the operator must go to no server of the tenant's choosing.
    own = ambient_endpoint()
    if s3.ca_secret or s3.endpoint.strip().rstrip("/") not in ("", own.rstrip("/")):
        raise SpecError(
            field, "without a credentialsSecret, endpoint and caSecret are the operator's and must be unset"
        )
    # At AWS the region is part of the host's name, and `s3` there would make it the host of another bucket.
    if parsed.region and not own and not re.fullmatch(AWS_REGION, parsed.region):
        raise SpecError(f"{field}.region", _NO_AWS_REGION)
    return folder.removeprefix(f"s3://{parsed.bucket}/")


def confine_azure(azure: Azure, parsed: AzureAddress, path: str, field: str, flag: str, namespace: str) -> str:
    """Like `confine_s3`. The endpoint is part of the operator's address, so a token goes to no other server."""
    if not places(flag):
        raise SpecError(f"{field}.credentialsSecret", "is needed, because the operator runs without --ambient-azure")
    if azure.ca_secret:
        raise SpecError(f"{field}.caSecret", "without a credentialsSecret it is the operator's, and must be unset")
    allowed = []
    for place in map(parse_url, places(flag)):
        folder = root_key(place.prefix, namespace, "")
        if place._replace(prefix="") == parsed._replace(prefix="") and _lies_under(path, folder):
            return folder
        allowed.append(f"{place.endpoint}/{place.container}/{folder}")
    raise _outside(field, allowed, f"{parsed.endpoint}/{parsed.container}/{path} of the account {parsed.account}")


def check_users_s3(parsed: Address, field: str) -> None:
    """Whoever wrote the spec must not get the signature or the session token of whoever runs the plugin."""
    own = ambient_endpoint().rstrip("/")
    endpoint = parsed.endpoint
    if endpoint not in ("", own) and not re.fullmatch(rf"https://s3\.({AWS_REGION}\.)?amazonaws\.com", endpoint):
        advice = f"If you trust it, run the command again with AWS_ENDPOINT_URL_S3={shlex.quote(endpoint)}"
        raise SpecError(field, f"without a credentialsSecret your own AWS identity would go to {endpoint}. {advice}")
    if parsed.region and not (endpoint or own) and not re.fullmatch(AWS_REGION, parsed.region):
        raise SpecError(f"{field}.region", _NO_AWS_REGION)


def check_users_azure(parsed: AzureAddress, field: str) -> None:
    """Like `check_users_s3`. A token for Azure Storage opens every account that its user may open."""
    if not is_microsofts(parsed.endpoint):
        raise SpecError(field, f"without a credentialsSecret your own Azure identity would go to {parsed.endpoint}")


def _lies_under(path: str, folder: str) -> bool:
    return path != folder and is_within(path, folder)


def _outside(field: str, allowed: list[str], url: str) -> SpecError:
    folders = " or ".join(allowed)
    return SpecError(field, f"without a credentialsSecret only what is under {folders} can be used, and not {url}")
