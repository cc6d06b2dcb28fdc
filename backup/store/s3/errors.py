"""Turns a store's refusal into a sentence that names the setting to check, and says whether it may pass."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from backup.errors import BackupError, BackupRefused

_HINTS = {
    "NoSuchBucket": "check s3.bucket, also its letter case, and s3.forcePathStyle",
    "InvalidBucketName": "check s3.bucket, also its letter case",
    "InvalidAccessKeyId": "check s3.credentialsSecret",
    "SignatureDoesNotMatch": "check s3.credentialsSecret",
    "ExpiredToken": "renew the session token in s3.credentialsSecret",
    "AccessDenied": "check the credentials' permissions, s3.forcePathStyle, and whether a policy demands "
    "s3.serverSideEncryption",
    "AuthorizationHeaderMalformed": "check s3.region",
    "PermanentRedirect": "check s3.region and s3.forcePathStyle",
    "413": "a proxy before the store refuses large requests; raise its limit",
}
# Stores use general codes for these, so only the message tells. The first that matches counts.
_TOPICS = {
    r"kms": "check s3.serverSideEncryption, s3.kmsKeyID and the permissions for that key",
    r"encryption": "check s3.serverSideEncryption",
    r"object.?lock|retention|retain": "check s3.objectLock, and that the bucket has Object Lock enabled",
}
_TRANSIENT_CODES = {"RequestTimeout", "SlowDown", "NoSuchUpload", "IncompleteBody", "BadDigest", "OperationAborted"}


@contextmanager
def failing_as(subject: str) -> Iterator[None]:
    """Puts what was being done before the cause of a failure."""
    try:
        yield
    except BackupError as error:
        kind = type(error) if isinstance(error, BackupRefused) else BackupError
        raise kind(f"{subject}: {error}", error.code, error.operation) from None


def refusal(status: int, code: str, said: str, operation: str) -> BackupError:
    """For a signed call. `code` and `said` are the store's own words."""
    code = code[:64] or str(status)
    kind = BackupError if is_transient(status) or code in _TRANSIENT_CODES else BackupRefused
    hint = _hint(status, code, said, operation)
    answer = _answer(status, code, said)
    return kind(f"{answer}; {hint}" if hint else answer, code, operation)


def presigned_refusal(status: int, code: str, said: str, temporary_keys: bool) -> BackupError:
    """The operator signs an expired URL again. MinIO forgets temporary keys once they have expired."""
    if "expired" in f"{code} {said}".lower() or (temporary_keys and code == "InvalidAccessKeyId"):
        return BackupError(_answer(status, code, said), code)
    if status == 403:
        hint = "the store, and any proxy before it, must let these keys read with a presigned URL"
        return BackupRefused(f"{_answer(status, code, said)}; {hint}", code)
    return refusal(status, code, said, "GetObject")


def is_transient(status: int) -> bool:
    return status >= 500 or status in (408, 429)


def _answer(status: int, code: str, said: str) -> str:
    """One short line. A signature that the store quotes is a credential."""
    words = re.sub(r"(?i)(signature|token)=\S*|[\s\x00-\x1f]+", " ", said[:400]).strip(" .")
    answer = f"S3 answers {status} {code}".strip()
    return f"{answer} ({words})" if words and words != code else answer


def _hint(status: int, code: str, said: str, operation: str) -> str:
    for topic, hint in _TOPICS.items():
        if re.search(topic, f"{code} {said}", re.IGNORECASE):
            return hint
    for name in (code, str(status)):
        if name in _HINTS:
            return _HINTS[name]
    object_is_missing = code == "NoSuchKey" and not operation.startswith("List")
    if status in (400, 403, 404, 405) and not object_is_missing:
        return "check s3.endpoint, which must not name the bucket, s3.forcePathStyle and the credentials"
    return ""
