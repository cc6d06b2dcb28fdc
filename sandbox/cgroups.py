"""The sandbox's own control groups, v1 or v2. The kubelet sees them as the root of the tree."""

import os
import signal
import time
from contextlib import suppress
from pathlib import Path

from sandbox.layout import Node
from sandbox.shell import SandboxError, call

ROOT = Path("/sys/fs/cgroup")
NAME = "etcd-operator-sandbox"


def create(node: Node) -> list[Path]:
    own_name = node.name if node.number else NAME
    if _unified():
        # A v2 group that holds processes, as the caller's does, cannot hand controllers down.
        if missing := {"cpu", "memory", "pids"} - set((ROOT / "cgroup.subtree_control").read_text().split()):
            raise SandboxError(f"{ROOT} does not delegate {', '.join(sorted(missing))}: use a virtual machine")
        groups = [ROOT / own_name]
    else:
        # Below the caller's groups, so that its limits still hold. In a container the mount itself is that group.
        mounts = {ROOT / name.removeprefix("name="): own for name, own in _hierarchies().items()}
        groups = [(mount / own if (mount / own).is_dir() else mount) / own_name for mount, own in mounts.items()]
    (node.home / "cgroups").write_text("\n".join(map(str, groups)))
    for group in groups:
        group.mkdir(exist_ok=True)
        if (group / "cpuset.effective_cpus").exists():  # A v1 cpuset starts empty and admits nobody.
            for setting in ("cpuset.cpus", "cpuset.mems"):
                (group / setting).write_text((group.parent / setting).read_text())
        if not node.number and (group / "cpu.shares").exists():
            # By default the whole sandbox weighs as much as one process beside it, and a few of those starve it.
            (group / "cpu.shares").write_text("4096")
    return groups


def mount() -> None:
    """Inside the new namespaces: replace /sys with one that shows only the sandbox's devices and groups."""
    unified, hierarchies = _unified(), _hierarchies()
    call("mount", "-t", "sysfs", "sysfs", "/sys")
    if unified:
        call("mount", "-t", "cgroup2", "cgroup2", ROOT)
        (ROOT / "daemons").mkdir()  # The root must be empty before the kubelet can enable controllers in it.
        (ROOT / "daemons/cgroup.procs").write_text("0")
        (ROOT / "cgroup.subtree_control").write_text("+cpu +memory +pids")
        return
    call("mount", "-t", "tmpfs", "tmpfs", ROOT)
    for name in hierarchies:
        directory = ROOT / name.removeprefix("name=")
        directory.mkdir()
        call("mount", "-t", "cgroup", "-o", f"none,{name}" if name.startswith("name=") else name, "cgroup", directory)
        for alias in name.split(",") if "," in name else []:
            (ROOT / alias).symlink_to(directory)


def remove(node: Node) -> None:
    """Kill whatever is in the groups and remove them, in whichever state a crash left them."""
    record = node.home / "cgroups"
    groups = record.read_text().splitlines() if record.exists() else []
    deadline = time.monotonic() + 60
    while left := [Path(path) for group in groups for path, _, _ in os.walk(group, topdown=False)]:
        if time.monotonic() > deadline:
            raise SandboxError(f"processes in {left[0]} do not end")
        for group in left:
            with suppress(OSError):
                # A process outside our pid namespace is listed as 0, which to kill() means our own group.
                for pid in filter(None, map(int, (group / "cgroup.procs").read_text().split())):
                    os.kill(pid, signal.SIGKILL)
                group.rmdir()
        time.sleep(0.1)


def _unified() -> bool:
    return (ROOT / "cgroup.controllers").exists()


def _hierarchies() -> dict[str, str]:
    """Each mounted v1 hierarchy, and this process's group in it."""
    rows = (line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines())
    return {name: own.lstrip("/") for _, name, own in rows if name and (ROOT / name.removeprefix("name=")).is_dir()}
