"""kubectl-etcd. Only what reads the command line is imported before a command runs, so that --help is quick."""

import logging
import signal
import sys

from cli.plugin.arguments import as_typer_reads
from cli.plugin.commands import app
from cli.plugin.private import stop


def main() -> None:
    # asyncio's own handler would wait for a prompt or a download to end, and its logger would report the exit.
    # The default for the others would leave behind what a command has decrypted.
    for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT"):
        number = getattr(signal, name, None)  # Windows has only the first two
        if number and signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, stop)
    logging.getLogger("asyncio").disabled = True
    app(as_typer_reads(sys.argv[1:]), prog_name="kubectl etcd")
