"""The sandbox's first process. It furnishes the new namespaces and keeps the daemons alive; its death ends them all."""

import fcntl
import os
import socket
import time
from pathlib import Path

from sandbox import api, cgroups, daemons, layout
from sandbox.layout import NODE_IP, STATE
from sandbox.shell import call

# The kubelet overwrites these machine-wide values unless they read so already. It gets private files instead.
KUBELET_SYSCTLS = {
    "kernel/keys/root_maxbytes": 25_000_000,
    "kernel/keys/root_maxkeys": 1_000_000,
    "kernel/panic": 10,
    "kernel/panic_on_oops": 1,
    "vm/overcommit_memory": 1,
    "vm/panic_on_oom": 0,
}


def main() -> None:
    with layout.INIT.open("w") as record:
        fcntl.flock(record, fcntl.LOCK_EX)
        pid = Path("/proc/self").readlink()  # Still the machine's /proc, so this is the machine's number for us.
        socket.sethostname(layout.NODE)
        _mount()
        _network()
        daemons.configure()
        print(pid, file=record, flush=True)
        _supervise()


def _mount() -> None:
    call("mount", "-t", "proc", "proc", "/proc")
    cgroups.mount()
    call("mount", "-t", "tmpfs", "tmpfs", "/run")
    for directory in (layout.INSIDE / "upper", layout.INSIDE / "work", STATE / "pids"):
        directory.mkdir(parents=True)
    # The kubelet and the network plugins have some paths built in.
    call("mount", "--bind", STATE / "log", "/var/log")
    layers = f"lowerdir=/var/lib,upperdir={layout.INSIDE}/upper,workdir={layout.INSIDE}/work"
    call("mount", "-t", "overlay", "-o", layers, "overlay", "/var/lib")
    for name, value in KUBELET_SYSCTLS.items():
        _shadow(Path("/proc/sys", name), str(value))
    _shadow(Path("/etc/resolv.conf").resolve(), f"nameserver {NODE_IP}\nsearch cluster.local\noptions ndots:5")
    call("mount", "--make-rshared", "/")


def _shadow(path: Path, text: str) -> None:
    if path.is_relative_to("/run"):  # Where systemd-resolved's link leads; that directory is ours now.
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    private = layout.INSIDE / path.name
    private.write_text(text + "\n")
    call("mount", "--bind", private, path)


def _network() -> None:
    """A device that leads nowhere carries the node's address and the default route, which Service addresses need."""
    steps = f"""link set lo up
        link add node type bridge
        address add {NODE_IP}/32 dev node
        link set node up
        route add default dev node
        """
    call("ip", "-batch", "-", input=steps)
    Path("/proc/sys/net/ipv4/ip_forward").write_text("1")


def _supervise() -> None:
    running: dict[int, str] = {}
    while True:
        wanted = daemons.DAEMONS if api.ready() else daemons.FOUNDATION
        running |= {_spawn(name): name for name in wanted if name not in running.values()}
        # As pid 1 we also collect every orphan, such as the containers' shims.
        while pid := os.waitpid(-1, 0 if len(running) == len(daemons.DAEMONS) else os.WNOHANG)[0]:
            if name := running.pop(pid, None):
                print(f"{name} ended", flush=True)
                break
        time.sleep(0.5)


def _spawn(name: str) -> int:
    command = daemons.DAEMONS[name]
    log = (os.POSIX_SPAWN_OPEN, 1, str(STATE / f"log/{name}.log"), os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o644)
    environment = os.environ | daemons.ENVIRONMENT
    pid = os.posix_spawnp(command[0], command, environment, file_actions=[log, (os.POSIX_SPAWN_DUP2, 1, 2)])
    (STATE / "pids" / name).write_text(str(pid))
    return pid


if __name__ == "__main__":
    main()
