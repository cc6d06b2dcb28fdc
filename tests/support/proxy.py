"""A loopback proxy in front of the real API server, which can fail in the ways that a network does."""

import asyncio
import ssl
from contextlib import asynccontextmanager, suppress

import aiohttp
from aiohttp import web


class Proxy:
    def __init__(self, apiserver, session):
        self._apiserver, self._session = apiserver, session
        self._watches = {}
        self.url = ""
        self.refusal = None
        """A status with which to answer everything."""
        self.refused = []
        self.deaf = False
        """New watches are silent from their start."""
        self.requests = []

    @property
    def watching(self):
        return any("etcdclusters" in path for path in self._watches.values())

    def silence_watches(self):
        """The open ones stay open, and say no more."""
        self._watches.clear()

    async def handle(self, request):
        if self.refusal:
            self.refused.append(request.path_qs)
            status = {"kind": "Status", "code": self.refusal, "message": "refused by the proxy"}
            return web.json_response(status, status=self.refusal)
        self.requests.append((request.method, request.path))
        url = f"https://127.0.0.1:{self._apiserver.port}{request.raw_path}"
        headers = {name: request.headers[name] for name in ("Content-Type", "Accept") if name in request.headers}
        body = await request.read() or None
        async with self._session.request(request.method, url, headers=headers, data=body) as reply:
            if "watch" not in request.query:
                return web.Response(status=reply.status, body=await reply.read(), content_type=reply.content_type)
            return await self._stream(request, reply)

    async def _stream(self, request, reply):
        stream, watch = web.StreamResponse(status=reply.status), object()
        await stream.prepare(request)
        if not self.deaf:
            self._watches[watch] = request.path
        with suppress(ConnectionError):
            async for chunk in reply.content.iter_any():
                if watch in self._watches:
                    await stream.write(chunk)
        if not self._watches.pop(watch, None):
            await asyncio.Future()
        return stream


@asynccontextmanager
async def proxy_to(apiserver):
    connector = aiohttp.TCPConnector(ssl=ssl.create_default_context(cafile=apiserver.certificate))
    async with aiohttp.ClientSession(
        connector=connector, headers={"Authorization": f"Bearer {apiserver.token}"}
    ) as way:
        proxy, application = Proxy(apiserver, way), web.Application()
        application.router.add_route("*", "/{path:.*}", proxy.handle)
        runner = web.AppRunner(application, handler_cancellation=True, shutdown_timeout=0.1)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        proxy.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
        try:
            yield proxy
        finally:
            await runner.cleanup()
