"""A spec's Azure settings and its Secret, as people paste them from the portal."""

import base64
import re
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import parse_qs, unquote, urlsplit

from common.api.spec import Azure
from common.errors import SpecError

KEY, SAS = "AZURE_STORAGE_KEY", "AZURE_STORAGE_SAS_TOKEN"
_ACCOUNT = r"[a-z0-9]{3,24}"
_CONTAINER = r"(?=.{3,63}$)[a-z0-9]+(?:-[a-z0-9]+)*"
_CLOUDS = r"core\.windows\.net|core\.usgovcloudapi\.net|core\.chinacloudapi\.cn|storage\.azure\.net"
_HOST = rf"({_ACCOUNT})\.(?:[a-z0-9]+\.)?blob\.(?:{_CLOUDS})"


class AzureAddress(NamedTuple):
    account: str
    endpoint: str
    container: str
    prefix: str


def azure_address(azure: Azure, field: str) -> AzureAddress:
    """Raises SpecError."""
    account = azure.account.strip().lower()
    container = azure.container.strip().strip("/").lower()
    if not re.fullmatch(_ACCOUNT, account):
        advice = "which has 3 to 24 letters and digits. An address belongs in endpoint"
        raise SpecError(f"{field}.account", f"write only the storage account's name, {advice}")
    if not re.fullmatch(_CONTAINER, container):
        advice = "which has 3 to 63 letters, digits and inner hyphens. A path in it belongs in prefix"
        raise SpecError(f"{field}.container", f"write only the container's name, {advice}")
    if re.search(r"://|\\", azure.prefix):
        raise SpecError(f"{field}.prefix", "it is a path inside the container; write it like etcd/backups")
    endpoint = azure.endpoint.strip() or f"{account}.blob.core.windows.net"
    return AzureAddress(account, _endpoint(endpoint, account, container, field), container, azure.prefix.strip())


def _endpoint(text: str, account: str, container: str, section: str) -> str:
    field = f"{section}.endpoint"
    try:
        url = urlsplit(text if "://" in text else f"https://{text}")
        is_valid = url.scheme in ("http", "https") and url.hostname and url.port != 0 and not re.search(r"\s", text)
    except ValueError:
        is_valid = False
    if not is_valid:
        raise SpecError(field, f"it is not an address; write it like https://{account}.blob.core.windows.net")
    if url.query or "@" in url.netloc:
        raise SpecError(field, "it has a signature or a password in it; put that into credentialsSecret")
    host = url.netloc.lower().removesuffix(":443" if url.scheme == "https" else ":80")
    if re.fullmatch(rf".+\.(?:dfs|file|queue|table|web)\.(?:{_CLOUDS})|portal\.azure\.com", host):
        raise SpecError(field, "it is not the address of the Blob service; leave it out, or write the one with .blob.")
    named = re.fullmatch(_HOST, host)
    if named and named[1] != account:
        raise SpecError(field, f"it leads to the account {named[1]}, and not to {account}")
    path = url.path.rstrip("/")
    # Only an emulator has the account in the path.
    base = f"/{account}" if not named and path.split("/")[1:2] == [account] else ""
    if path not in (base, f"{base}/{container}"):
        raise SpecError(field, f"write {url.scheme}://{host}{base} here, and the rest in container and prefix")
    return f"{url.scheme}://{host}{base}"


def parse_url(text: str) -> AzureAddress:
    """The address of a folder, as --ambient-azure has it. Raises SpecError."""
    found = re.fullmatch(r"(?i)https://([^/?#]+)/([^?#]+)", text)
    if not found:
        raise SpecError("--ambient-azure", "write it like https://account.blob.core.windows.net/container/prefix")
    endpoint = f"https://{found[1]}"
    path = unquote(found[2])
    if named := re.fullmatch(_HOST, found[1].lower().removesuffix(":443")):
        account = named[1]
    else:
        account, _, path = path.partition("/")
        endpoint += f"/{account}"
    container, _, prefix = path.partition("/")
    azure = Azure(account=account or "?", container=container or "?", prefix=prefix, endpoint=endpoint)
    return azure_address(azure, "--ambient-azure")


def is_microsofts(endpoint: str) -> bool:
    return bool(re.fullmatch(f"https://{_HOST}", endpoint))


def credentials(data: Mapping[str, str], account: str, field: str) -> tuple[str, str, str]:
    """The account, its key and a SAS, from a Secret. Raises SpecError, which never quotes a value."""
    key = data.get(KEY, "")
    sas = data.get(SAS, "").rpartition("?")[2]  # the portal also offers it as a whole URL
    if bool(key) == bool(sas):
        raise SpecError(field, f"the Secret must have either {KEY} or {SAS}, under exactly that name")
    if "AccountName=" in key + sas or "Endpoint=" in key + sas:
        advice = "give only what follows AccountKey= or SharedAccessSignature="
        raise SpecError(field, f"{KEY if key else SAS} holds a whole connection string; {advice}")
    if sas and not (re.fullmatch(r"[!-~]+", sas) and "sig" in parse_qs(sas)):
        raise SpecError(field, f"{SAS} is no shared access signature, which looks like sp=...&sig=...")
    try:
        base64.b64decode(key, validate=True)
    except ValueError:
        raise SpecError(field, f"{KEY} is no account key, which is 88 characters of Base64") from None
    return account, key, sas
