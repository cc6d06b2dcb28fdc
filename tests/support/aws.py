"""A stand-in for AWS's S3: MinIO, behind the rules that AWS documents and MinIO waives.

The sources are the pages of the Amazon S3 API Reference for the operations named, whose text botocore ships in its
model of S3. The caller has exactly the policy of docs/stores.md.
"""

import json
import re
from contextlib import contextmanager
from fnmatch import fnmatchcase
from urllib.parse import parse_qs, unquote, urlsplit

from botocore.exceptions import ClientError

from common.system import CLOCK
from sandbox.cache import CHECKOUT
from tests.support.s3 import S3, proxy

ENCRYPTION = "x-amz-server-side-encryption"
DENIED = (403, "AccessDenied: Access Denied")


def documented_policy():
    """Its statements, by their Sid."""
    blocks = re.findall(r"```json\n(.*?)```", (CHECKOUT / "docs/stores.md").read_text(), re.DOTALL)
    return {
        statement["Sid"]: statement
        for block in blocks
        for statement in json.loads(block).get("Statement", [])
        if "Sid" in statement
    }


class Aws(S3):
    def __init__(self, minio, front):
        self.endpoint, self.client, front.rule = front.endpoint, minio.client, self._verdict
        self.statements = documented_policy()
        self.demands_encryption = False
        """A bucket policy that denies s3:PutObject when the condition key s3:x-amz-server-side-encryption is null."""
        self._uses_kms = set()

    def _verdict(self, request):
        url, headers, method = urlsplit(request.path), request.headers, request.command
        query, (bucket, _, key) = parse_qs(url.query, keep_blank_values=True), unquote(url.path)[1:].partition("/")
        creates = (method == "PUT" and "uploadId" not in query) or (method == "POST" and "uploads" in query)
        if headers.get(ENCRYPTION) == "aws:kms":
            self._uses_kms.add(key)
        if not all(self._allows(action, key, query) for action in self._actions(method, key, query, headers)):
            return DENIED
        if creates and self.demands_encryption and ENCRYPTION not in headers:
            return DENIED
        # GetObject and HeadObject answer 400 to these headers. UploadPart has no such parameter.
        if ENCRYPTION in headers and not creates:
            return (400, f"InvalidArgument: {ENCRYPTION} header is not supported for this operation.")
        # PutObject and UploadPart, under Content-MD5.
        checked = "Content-MD5" in headers or "x-amz-sdk-checksum-algorithm" in headers
        if method == "PUT" and not checked and ("x-amz-object-lock-mode" in headers or self._locks(bucket)):
            return (400, "InvalidRequest: Content-MD5 or a checksum is required with Object Lock parameters")
        # "Object Lock considerations", in the User Guide. MinIO answers 400.
        if method == "DELETE" and "versionId" in query and self._is_locked(bucket, key, query["versionId"][0]):
            return DENIED
        return None

    def _actions(self, method, key, query, headers):
        """From the paragraph "Permissions" of each operation."""
        if not key:
            listings = {"uploads": "ListBucketMultipartUploads", "versions": "ListBucketVersions"}
            listings["lifecycle"] = "GetLifecycleConfiguration"
            yield "s3:" + next((action for word, action in listings.items() if word in query), "ListBucket")
        elif method == "DELETE":
            version = "Version" * ("versionId" in query)
            yield "s3:AbortMultipartUpload" if "uploadId" in query else f"s3:DeleteObject{version}"
        elif method in ("GET", "HEAD"):
            yield "s3:GetObject" + "Version" * ("versionId" in query)
            yield from ["s3:GetObjectRetention", "s3:GetObjectLegalHold"] * (method == "HEAD")
            yield from ["kms:Decrypt"] * (key in self._uses_kms)
        else:
            yield "s3:PutObject"
            yield from ["s3:PutObjectRetention"] * ("x-amz-object-lock-mode" in headers)
            yield from ["kms:GenerateDataKey", *["kms:Decrypt"] * ("uploadId" in query)] * (key in self._uses_kms)

    def _allows(self, action, key, query):
        """The example's bucket stands for any."""
        for statement in self.statements.values():
            prefix = statement.get("Condition", {}).get("StringLike", {}).get("s3:prefix", "*")
            resource = action.startswith("kms:") or fnmatchcase(
                f"arn:aws:s3:::backups/{key}".rstrip("/"), statement["Resource"]
            )
            if action in statement["Action"] and resource and fnmatchcase(query.get("prefix", [""])[0], prefix):
                return True
        return False

    def _locks(self, bucket):
        try:
            return bool(self.client.get_object_lock_configuration(Bucket=bucket))
        except ClientError:
            return False

    def _is_locked(self, bucket, key, version):
        try:
            head = self.client.head_object(Bucket=bucket, Key=key, VersionId=version)
        except ClientError:  # a delete marker
            return False
        return head.get("ObjectLockRetainUntilDate", CLOCK.now()) > CLOCK.now()


@contextmanager
def aws(minio):
    with proxy(minio) as front:
        yield Aws(minio, front)
