"""boto3 builds, signs, retries and parses each call. Its `before-send` event hands the request to backup.store.http."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from botocore import exceptions

from backup.errors import BackupError, BackupRefused
from backup.store.deadline import Deadline
from backup.store.http import NoAnswer, Request, Route, exchange, would_swell
from backup.store.s3.errors import refusal

_bounds: ContextVar[tuple[Deadline, int | None]] = ContextVar("bounds")


def call(client: Any, operation: str, arguments: dict[str, Any], grace: float, limit: int | None = None) -> Any:
    """Its attempts share one deadline. `limit` is for an answer that is an object."""
    token = _bounds.set((Deadline(grace), limit))
    try:
        return getattr(client, operation)(**arguments)
    finally:
        _bounds.reset(token)


def send(route: Route, request: Any, **_: Any) -> Any:
    from botocore.awsrequest import AWSResponse

    deadline, limit = _bounds.get()
    # aiohttp would wait without end for a store that sends no "100 Continue". The header is not signed.
    headers = {name: _text(value) for name, value in request.headers.items() if name.lower() != "expect"}
    body = request.body.read() if hasattr(request.body, "read") else request.body or b""
    try:
        answer = exchange(Request(request.method, request.url, headers, body, limit), route, deadline)
    except NoAnswer as error:
        raise exceptions.HTTPClientError(error=error) from error  # boto3 retries this kind
    is_object = limit is not None and answer.status < 300
    if not is_object and would_swell(answer.body):
        raise BackupError("the answer is not S3's XML; check s3.endpoint")
    return AWSResponse(request.url, answer.status, answer.headers, _Body(answer.body))


@contextmanager
def translated() -> Iterator[None]:
    """Turns each way in which boto3 fails into a BackupError."""
    from botocore.parsers import ResponseParserError

    try:
        yield
    except exceptions.ClientError as error:
        status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 500)
        told = error.response.get("Error", {})
        raise refusal(
            status, str(told.get("Code") or ""), str(told.get("Message") or ""), error.operation_name
        ) from None
    except (exceptions.ParamValidationError, exceptions.InvalidRegionError, ValueError) as error:
        raise BackupRefused(" ".join(str(error).split())[:200]) from None
    except KeyError as error:
        raise BackupError(f"the store's answer has no {error}") from None
    except (exceptions.BotoCoreError, ResponseParserError) as error:
        if isinstance(error.__cause__, NoAnswer):
            raise error.__cause__ from None
        raise BackupError(str(error).splitlines()[0][:200]) from None


def _text(value: str | bytes) -> str:
    return value.decode() if isinstance(value, bytes) else value


class _Body(io.BytesIO):
    def stream(self) -> Iterator[bytes]:
        yield self.read()
