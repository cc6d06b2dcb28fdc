"""The real API server, through the Kubernetes client. Every call has a timeout."""

from collections.abc import Callable, Mapping
from typing import Any

import aiohttp
from kubernetes.aio import client

from common.api.model import Json
from common.kube.client import Kube
from common.kube.config import load
from common.kube.errors import KubeError
from common.system import CLOCK

TIMEOUT = 10
_MAX_ANSWER = 16 * 2**20


async def connect(kubeconfig: str = "") -> Kube:
    return Kube(HttpApi(await load(kubeconfig)), CLOCK)


class HttpApi:
    def __init__(self, configuration: Any) -> None:
        self._client = client.ApiClient(configuration)

    async def request(
        self,
        method: str,
        path: str,
        query: Mapping[str, str],
        body: Json | None,
        content_type: str,
        before_sending: Callable[[], None],
    ) -> tuple[int, bytes]:
        try:
            call = await self._client.param_serialize(
                method,
                path,
                query_params=list(query.items()),
                header_params={"Content-Type": content_type, "Accept": "application/json, */*"},
                body=body,
                auth_settings=["BearerToken"],
            )
            before_sending()  # only now, because a login may have taken any time
            response = await self._client.call_api(*call, _request_timeout=TIMEOUT)
            # A tenant can put our labels on any number of objects. Only a page has a bound of its own.
            data = await (response.read() if "limit" in query else _read_bounded(response.response))
        except (aiohttp.ClientError, TimeoutError) as error:
            raise KubeError(f"the Kubernetes API does not answer: {str(error) or 'timeout'}", 0, method) from None
        return response.status, bytes(data)

    async def close(self) -> None:
        await self._client.close()


async def _read_bounded(response: aiohttp.ClientResponse) -> bytearray:
    data = bytearray()
    async for chunk in response.content.iter_any():
        data += chunk
        if len(data) > _MAX_ANSWER:
            response.close()
            raise KubeError(f"the answer for {response.url.path} is larger than {_MAX_ANSWER // 2**20} MiB", 413)
    return data
