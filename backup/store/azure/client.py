"""The SDK builds, signs, retries and parses each call. An adapter hands the request to backup.store.http."""

import io
import os
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from functools import cache, lru_cache
from typing import Any
from xml.etree.ElementTree import ParseError

import requests
from azure.core.credentials import AzureNamedKeyCredential, AzureSasCredential, TokenCredential
from azure.core.exceptions import AzureError, HttpResponseError
from azure.core.pipeline.transport import RequestsTransport
from azure.identity import AzureCliCredential, WorkloadIdentityCredential
from azure.storage.blob import BlobServiceClient, LinearRetry
from requests.adapters import HTTPAdapter
from urllib3 import HTTPResponse

from backup.errors import BackupError, BackupRefused
from backup.store.azure.errors import refusal
from backup.store.deadline import Deadline
from backup.store.http import Answer, NoAnswer, Request, Route, exchange, would_swell
from backup.store.settings import Settings
from backup.store.trust import trust
from common.proxy import proxy_for

API_VERSION = "2026-02-06"  # the first whose listings can start at a name
_WHOLE = 2**40  # so that the SDK reads an object in one request
_TOKEN_SECONDS = 30
_NOT_AZURE = "the answer is not Azure's; check azure.endpoint"
_bounds: ContextVar[tuple[Deadline, int | None]] = ContextVar("bounds")


@contextmanager
def call(settings: Settings, limit: int | None = None) -> Iterator[BlobServiceClient]:
    """The block's requests share one deadline, and fail with a BackupError. `limit` is for reading an object."""
    try:
        service = _service(settings)
        token = _bounds.set((Deadline(2 * settings.timeout), limit))
        try:
            yield service
        finally:
            _bounds.reset(token)
    except AzureError as error:
        raise _translated(error) from None
    except (ParseError, ValueError, LookupError, TypeError, AttributeError):  # the SDK trusts what it is sent
        raise BackupError(_NOT_AZURE) from None


def _translated(error: AzureError) -> BackupError:
    cause = getattr(error.inner_exception, "__cause__", None)
    if isinstance(cause, NoAnswer):
        return cause
    if not (isinstance(error, HttpResponseError) and error.status_code):
        return BackupError(" ".join(str(error.message).split())[:300])
    if error.status_code < 300:
        return BackupError(_NOT_AZURE)
    code = error.response.headers.get("x-ms-error-code", "") if error.response else ""  # type: ignore[attr-defined]
    return refusal(error.status_code, code)


@lru_cache(maxsize=1024)
def _service(settings: Settings) -> BlobServiceClient:
    return BlobServiceClient(
        settings.endpoint,
        _credential(settings),
        api_version=API_VERSION,
        transport=_transport(_ToStore(settings)),
        retry_policy=LinearRetry(backoff=1, retry_total=2, random_jitter_range=1),
        permit_redirects=False,
        max_single_get_size=_WHOLE,
        max_single_put_size=_WHOLE,
    )


def _credential(settings: Settings) -> AzureNamedKeyCredential | AzureSasCredential | TokenCredential:
    if not settings.credentials:
        return _own_identity()
    account, key, sas = settings.credentials
    return AzureNamedKeyCredential(account, key) if key else AzureSasCredential(sas)


@cache
def _own_identity() -> TokenCredential:
    """A Pod's workload identity, or on a workstation whoever has run `az login`. No metadata service is asked."""
    if "AZURE_FEDERATED_TOKEN_FILE" not in os.environ:
        return _Identity(AzureCliCredential())
    try:
        return _Identity(WorkloadIdentityCredential(transport=_transport(_ToAuthority()), retry_total=1))
    except ValueError:
        raise BackupRefused("workload identity needs AZURE_CLIENT_ID and AZURE_TENANT_ID") from None


class _Identity:
    """Tells a failure to log in from one of the store."""

    def __init__(self, credential: TokenCredential) -> None:
        self._credential = credential

    def get_token(self, *scopes: str, **options: Any) -> Any:
        try:
            return self._credential.get_token(*scopes, **options)
        except (AzureError, OSError) as error:
            cause = " ".join(str(error).split())[:300]
            advice = "the operator needs a workload identity, and the plugin az login"
            raise BackupError(f"no token for Azure ({cause}); without a credentialsSecret {advice}") from None


def _transport(adapter: HTTPAdapter) -> RequestsTransport:
    session = requests.Session()
    session.trust_env = False
    session.mount("http://", adapter)
    session.mount("https://", adapter)
    return RequestsTransport(session=session, session_owner=False)


class _Adapter(HTTPAdapter):
    def send(self, request: requests.PreparedRequest, *_: Any, **__: Any) -> requests.Response:
        body: Any = request.body or b""
        if hasattr(body, "read"):
            body = body.read()
        headers = {name: str(value) for name, value in request.headers.items() if name.lower() != "accept-encoding"}
        data = body.encode() if isinstance(body, str) else body
        try:
            answer = self.exchange(Request(str(request.method), str(request.url), headers, data))
        except NoAnswer as error:
            raise requests.ConnectionError(str(error)) from error  # the SDK retries this kind
        content = io.BytesIO(answer.body)
        return self.build_response(
            request, HTTPResponse(content, dict(answer.headers), answer.status, preload_content=False)
        )

    @abstractmethod
    def exchange(self, request: Request) -> Answer: ...


class _ToStore(_Adapter):
    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self._route = Route(trust(settings.ca), proxy_for(settings.endpoint), settings.timeout, "azure")

    def exchange(self, request: Request) -> Answer:
        deadline, limit = _bounds.get()
        answer = exchange(replace(request, limit=limit), self._route, deadline)
        is_object = limit is not None and answer.status < 300
        if not is_object and would_swell(answer.body):
            raise BackupError(_NOT_AZURE)
        return answer


class _ToAuthority(_Adapter):
    def exchange(self, request: Request) -> Answer:
        route = Route(trust(""), proxy_for(request.url), _TOKEN_SECONDS, "azure")
        return exchange(request, route, Deadline(_TOKEN_SECONDS))
