"""Start, enter and end the sandbox."""

import argparse
import os
import sys

from sandbox import install, node, source, tools
from sandbox.cache import CHECKOUT, locked
from sandbox.shell import SandboxError, say


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m sandbox", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    up = commands.add_parser("up", help="start the sandbox, or update a running one")
    up.add_argument("--etcd", nargs="*", default=[], metavar="VERSION", help="more etcd images to load")
    up.add_argument("--release", default="", metavar="COMMIT", help="install this commit in place of the checkout")
    up.add_argument("--no-operator", action="store_true", help="the node alone")
    commands.add_parser("down", help="end it and leave nothing behind")
    commands.add_parser("check", help="fail, with the reason, if this machine cannot run it")
    commands.add_parser("run", help="run a command inside").add_argument("words", nargs=argparse.REMAINDER)
    arguments = parser.parse_args()

    if obstacle := node.obstacle():
        raise SandboxError(f"cannot run here, {obstacle}")
    match arguments.command:
        case "up":
            files = source.export(arguments.release) if arguments.release.strip() else CHECKOUT
            with locked("sandbox"):
                for version in [*arguments.etcd, *tools.ETCD_VERSIONS.values()]:
                    tools.etcd(version)
                node.start()
                install.basics(arguments.etcd)
                if not arguments.no_operator:
                    install.operator(files)
            say("ready; try `sandbox/run kubectl get pods -A`")
        case "down":
            with locked("sandbox"):
                node.stop()
        case "run":
            command = node.enter(*(arguments.words or ["bash"]))
            os.execvpe(command[0], command, node.environment())


if __name__ == "__main__":
    try:
        main()
    except SandboxError as error:
        say(str(error))
        sys.exit(1)
    except KeyboardInterrupt:
        sys.exit(130)
