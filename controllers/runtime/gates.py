"""The real gates, which answer over HTTP."""

from contextlib import suppress

import aiohttp

from common.gate import GateStatus


class HttpGates:
    async def ask(self, address: str) -> GateStatus | None:
        with suppress(aiohttp.ClientError, TimeoutError, ValueError):
            url = f"http://{address}/gate"
            async with aiohttp.request("GET", url, timeout=aiohttp.ClientTimeout(3), allow_redirects=False) as reply:
                return GateStatus.decode((await reply.content.read(4096)).decode())
        return None
