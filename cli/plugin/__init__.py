"""kubectl-etcd. Only `commands` and `arguments` are imported before a command runs, so that --help is quick."""

import logging
import signal
import sys

from cli.plugin.arguments import as_typer_reads
from cli.plugin.commands import app


def main() -> None:
    # asyncio's own handler would wait for a prompt or a download to end, and its logger would report the exit.
    signal.signal(signal.SIGINT, lambda *_: sys.exit(130))
    # The default would leave behind what a command has decrypted.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    if sys.platform != "win32":
        signal.signal(signal.SIGHUP, lambda *_: sys.exit(129))
    logging.getLogger("asyncio").disabled = True
    app(as_typer_reads(sys.argv[1:]), prog_name="kubectl etcd")
