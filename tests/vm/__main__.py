"""Boots Debian's kernel under emulation, and runs guest.sh on a throwaway copy of this machine."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from sandbox import images, tools
from sandbox.cache import CACHE, CHECKOUT
from sandbox.shell import call

PASSED = "The sandbox works on cgroup v2."
# The guest sees this machine's files read-only, under a layer in its own memory. It has no network.
INIT = """#!/bin/sh
set -e
for module in virtio_pci 9pnet_virtio 9p overlay; do modprobe $module; done
mkdir /host /layer /new
mount -t 9p -o ro,trans=virtio,version=9p2000.L,cache=loose,msize=512000 host /host
mount -t tmpfs tmpfs /layer
mkdir /layer/upper /layer/work
mount -t overlay -o lowerdir=/host,upperdir=/layer/upper,workdir=/layer/work overlay /new
cd /new
mount -t proc proc proc
mount -t sysfs sysfs sys
mount -t cgroup2 -o nsdelegate cgroup2 sys/fs/cgroup
mount -t devtmpfs devtmpfs dev
mkdir dev/pts dev/shm
mount -t devpts devpts dev/pts
mount -t tmpfs -o size=90% tmpfs var/cache
echo +cpuset +cpu +io +memory +pids >sys/fs/cgroup/cgroup.subtree_control  # as systemd does
rm -rf lib/modules sbin/modprobe
ln -s {modules} lib/modules
ln -s {busybox} sbin/modprobe
exec switch_root /new /usr/bin/env --chdir={checkout} PATH={path} HOME=/root XDG_CACHE_HOME={cache} \\
    sh -c 'sh -ex tests/vm/guest.sh && echo "{passed}"; echo o >/proc/sysrq-trigger; while :; do :; done'
"""


def initramfs(directory, modules, busybox):
    root = directory / "root"
    (root / "bin").mkdir(parents=True)
    shutil.copy(busybox, root / "bin")
    for applet in ("sh", "modprobe", "mkdir", "mount", "rm", "ln", "switch_root"):
        (root / "bin" / applet).symlink_to("busybox")
    (release,) = modules.iterdir()
    if not (release / "modules.dep").exists():
        call(busybox, "depmod", "-b", modules.parent.parent, release.name)
    for part in ("drivers/virtio", "net/9p", "fs/9p", "fs/netfs", "fs/fscache", "fs/overlayfs"):
        if (release / "kernel" / part).exists():
            shutil.copytree(release / "kernel" / part, root / "lib/modules" / release.name / "kernel" / part)
    shutil.copy(release / "modules.dep", root / "lib/modules" / release.name)
    places = {"modules": modules, "busybox": busybox, "checkout": CHECKOUT, "cache": CACHE.parent}
    (root / "init").write_text(INIT.format(**places, path=os.environ["PATH"], passed=PASSED))
    (root / "init").chmod(0o755)
    files = "\n".join(str(path.relative_to(root)) for path in sorted(root.rglob("*")))
    call(busybox, "cpio", "-o", "-H", "newc", "-F", directory / "initramfs", input=files, cwd=root)
    return directory / "initramfs"


def main():
    programs = tools.debian(["qemu-system-x86", "linux-image-amd64"])
    root, busybox = programs.parent / "root", next((tools.debian().parent / "root").glob("**/bin/busybox"))
    with tempfile.TemporaryDirectory() as directory:
        for version in tools.ETCD_VERSIONS.values():  # the guest cannot download
            images.etcd(version)
        images.operator(CHECKOUT, Path(directory))
        command = [
            programs / "qemu-system-x86_64",
            *["-accel", "tcg", "-cpu", "Nehalem", "-smp", "2", "-m", "8G", "-nic", "none", "-vga", "none"],
            *["-display", "none", "-serial", "stdio", "-no-reboot"],
            *["-L", root / "usr/share/qemu", "-L", root / "usr/share/seabios"],
            *["-virtfs", "local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap"],
            *["-kernel", next(root.glob("boot/vmlinuz-*")), "-append", "console=ttyS0 quiet panic=-1 mitigations=off"],
            *["-initrd", initramfs(Path(directory), next(root.glob("**/lib/modules")), busybox)],
        ]
        with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True) as guest:
            passed = [print(line, end="", flush=True) or line.strip() == PASSED for line in guest.stdout]
    sys.exit(not any(passed))


main()
