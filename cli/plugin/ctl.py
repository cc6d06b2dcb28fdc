"""`kubectl etcd ctl`: etcdctl, with the cluster's address and credentials.

etcdctl dials the members by their own names, so that it can check their certificates. A local proxy leads each
connection to a port-forward. The password goes through the environment, and the certificates through named pipes.
"""

import asyncio
import os
import shutil
import tempfile
import threading
from contextlib import suppress
from functools import partial
from pathlib import Path

from typer import Exit

from cli.plugin.arguments import Format
from cli.plugin.session import Failure, Session
from cli.plugin.text import say
from cli.plugin.tunnel import endpoints, forwarded
from common.etcd.endpoint import Endpoint

_OURS = ("ENDPOINTS", "CACERT", "CERT", "KEY", "USER", "PASSWORD")


async def run(session: Session, words: list[str]) -> None:
    if not (etcdctl := shutil.which("etcdctl")):
        raise Failure("etcdctl is not on the PATH; it comes with every release of etcd")
    if session.target.output == Format.yaml:
        raise Failure("etcdctl cannot print YAML; use -o json")
    members = await endpoints(session)
    access = (best := next(iter(members.values()))).access
    settings = {
        "endpoints": f"{'https' if access.ca else 'http'}://{best.host}:{best.port}",
        "dial-timeout": "30s",
        "command-timeout": "30s",
        "write-out": session.target.output or "",
        "user": "root" * bool(access.password),
        "password": access.password,
    }
    with tempfile.TemporaryDirectory() as directory:
        for flag, pem in {"cacert": access.ca, "cert": access.certificate, "key": access.key}.items():
            settings[flag] = _piped(Path(directory, flag), pem) if pem else ""
        async with await asyncio.start_server(partial(_proxy, session, members), "127.0.0.1") as proxy:
            environment = _environment(settings, words, proxy.sockets[0].getsockname()[1])
            process = await asyncio.create_subprocess_exec(etcdctl, *words, env=environment)
            try:
                code = await process.wait()
            finally:
                with suppress(ProcessLookupError):
                    process.terminate()
    if code:
        raise Exit(code if code > 0 else 128 - code)


def _environment(settings: dict[str, str], words: list[str], proxy: int) -> dict[str, str]:
    """etcdctl refuses a setting that is also given as a flag. Whoever names a user gets no password of root's."""
    flags = [word for word in words if word.startswith("-")]
    given = {"write-out" if flag.startswith("-w") else flag.lstrip("-").partition("=")[0] for flag in flags}
    given |= {"user", "password"} if given & {"user", "cert"} else set()
    dropped = {*(f"ETCDCTL_{name}" for name in _OURS), "NO_PROXY", "no_proxy"}
    inherited = {name: value for name, value in os.environ.items() if name not in dropped}
    own = {
        f"ETCDCTL_{flag.upper().replace('-', '_')}": value
        for flag, value in settings.items()
        if value and flag not in given
    }
    return own | inherited | dict.fromkeys(("HTTPS_PROXY", "https_proxy"), f"http://127.0.0.1:{proxy}")


def _piped(path: Path, content: bytes) -> str:
    """A path from which the content can be read any number of times, though no disk has it."""

    def serve() -> None:
        with suppress(FileNotFoundError):
            while True:
                with suppress(BrokenPipeError), os.fdopen(os.open(path, os.O_WRONLY), "wb") as pipe:
                    os.mkfifo(successor := path.with_suffix(".next"), 0o600)
                    successor.replace(path)  # or this reader might get the content twice
                    pipe.write(content)

    os.mkfifo(path, 0o600)
    threading.Thread(target=serve, daemon=True).start()
    return str(path)


async def _proxy(
    session: Session, endpoints: dict[str, Endpoint], reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    members = {f"{e.host}:{e.port}".encode(): (name, e) for name, e in reversed(endpoints.items())}
    try:
        wanted = (await reader.readuntil(b"\r\n\r\n")).split()[1]
        if wanted not in members:
            raise Failure(f"{wanted.decode(errors='replace')} is not a member of this cluster")
        async with forwarded(session, *members[wanted]) as port:
            replies, requests = await asyncio.open_connection("127.0.0.1", port)
            writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
            await asyncio.gather(_copy(reader, requests), _copy(replies, writer))
    except Failure as error:
        say(f"error: {error}")
    except (OSError, EOFError, IndexError, asyncio.LimitOverrunError):
        pass  # etcdctl reports it
    finally:
        writer.close()


async def _copy(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
    try:
        while data := await source.read(2**16):
            sink.write(data)
            await sink.drain()
    finally:
        sink.close()
