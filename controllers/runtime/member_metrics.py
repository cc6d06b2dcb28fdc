"""The members' real metrics, which they serve over HTTP."""

from contextlib import suppress

import aiohttp

_LARGEST_PAGE = 2 * 2**20
_TIMEOUT = aiohttp.ClientTimeout(3)
_UNCOMPRESSED = {"Accept-Encoding": "identity"}


class HttpMemberMetrics:
    async def scrape(self, address: str) -> str:
        url = f"http://{address}/metrics"
        with suppress(aiohttp.ClientError, TimeoutError):
            async with aiohttp.request(
                "GET", url, headers=_UNCOMPRESSED, timeout=_TIMEOUT, allow_redirects=False, auto_decompress=False
            ) as reply:
                page = bytearray()
                while chunk := await reply.content.read(_LARGEST_PAGE - len(page)):
                    page += chunk
                return page.decode(errors="replace")
        return ""
