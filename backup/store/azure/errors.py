"""Turns Azure's refusal into a sentence that names the setting to check. Azure's own words may quote a signature."""

from backup.errors import BackupError, BackupRefused

_CREDENTIALS = "check azure.account and azure.credentialsSecret, and whether a SAS has expired"
_PERMISSIONS = "a SAS needs read, write, delete and list, and an identity the role Storage Blob Data Contributor"
_HINTS = {
    "ContainerNotFound": "check azure.container",
    "AuthenticationFailed": _CREDENTIALS,
    "AuthorizationFailure": f"{_CREDENTIALS}; check also that the account's firewall lets this network in",
    "AuthorizationPermissionMismatch": _PERMISSIONS,
    "AuthorizationResourceTypeMismatch": "an account's SAS needs the resource types Container and Object",
    "KeyBasedAuthenticationNotPermitted": "the account takes no keys, so use workload identity",
    "AccountRequiresHttps": "azure.endpoint must start with https://",
    "BlobArchived": "a lifecycle rule has moved it to the archive tier",
}
_PORT_CODES = {"BlobNotFound": "NoSuchKey", "BlobArchived": "InvalidObjectState"}


def refusal(status: int, code: str) -> BackupError:
    code = code[:64]
    kind = BackupError if status >= 500 or status in (408, 429) else BackupRefused
    answer = f"Azure answers {status} {code}".strip()
    hint = _HINTS.get(code, "" if code or kind is BackupError else "check azure.endpoint")
    return kind(f"{answer}; {hint}" if hint else answer, _PORT_CODES.get(code, code or str(status)))


def presigned_refusal(status: int, code: str, body: str) -> BackupError:
    """The operator signs an expired URL again."""
    if status == 403 and "time frame" in body:
        return BackupError(f"Azure answers {status} {code}: the URL has expired", code)
    return refusal(status, code)
