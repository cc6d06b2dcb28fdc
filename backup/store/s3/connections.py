"""Puts a boto3 client's connections under the deadlines of backup.store.deadline."""

import logging
import socket
from typing import Any

from botocore import awsrequest
from urllib3.exceptions import ConnectTimeoutError, NameResolutionError

from backup.store import deadline

_MAX_MARKUP = 100_000  # a full page of a listing has a quarter of this

logging.getLogger("urllib3.connectionpool").setLevel(logging.ERROR)  # it warns of each connection that it does not keep


def pace(client: Any) -> None:
    client._endpoint.http_session._pool_classes_by_scheme.update(http=_HttpPool, https=_HttpsPool)
    client.meta.events.register_first("needs-retry.s3", _retry_only_in_time)
    client.meta.events.register_first("before-parse.s3", _parse_only_plain_xml)


def _retry_only_in_time(**_: Any) -> None:
    if failure := deadline.current().failure:
        raise failure


def _parse_only_plain_xml(response_dict: dict[str, Any], **_: Any) -> None:
    """A few megabytes of tags or entities would take hundreds in memory."""
    body = response_dict["body"]
    if isinstance(body, bytes) and (b"<!ENTITY" in body or body.count(b"<") + body.count(b"=") > _MAX_MARKUP):
        raise deadline.DeadlineExceeded("the answer is not S3's XML; check s3.endpoint")


class _Connection(deadline.PacedConnection):
    def _new_conn(self: Any) -> Any:
        """Checks the deadline for each address, because a name can have any number of them that do not answer."""
        name = self._dns_host
        try:
            *others, last = socket.getaddrinfo(name.strip("[]"), self.port, type=socket.SOCK_STREAM)
        except (socket.gaierror, UnicodeError) as error:
            raise NameResolutionError(name, self, socket.gaierror(str(error))) from None
        try:
            for address in (*others, last):
                deadline.current().check()
                self._dns_host = address[4][0]
                try:
                    return super()._new_conn()  # type: ignore[misc]
                except ConnectTimeoutError:  # a refused connection is one too
                    if address is last:
                        raise
        finally:
            self._dns_host = name


class _HttpPool(awsrequest.AWSHTTPConnectionPool):  # type: ignore[misc]
    ConnectionCls = type("Http", (_Connection, awsrequest.AWSHTTPConnection), {})


class _HttpsPool(awsrequest.AWSHTTPSConnectionPool):  # type: ignore[misc]
    ConnectionCls = type("Https", (_Connection, awsrequest.AWSHTTPSConnection), {})
