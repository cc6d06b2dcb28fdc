"""A member's volume on a block device of its own, which the kernel can throttle without slowing anyone else."""

import os
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

from sandbox.shell import call

THROTTLES = Path("/sys/fs/cgroup/blkio")
"""With cgroup v1."""


@contextmanager
def own_device(volume):
    """Puts a copy of a volume that no Pod has mounted over it, and yields the device as major:minor."""
    with tempfile.NamedTemporaryFile(dir=os.environ["SANDBOX_STATE"]) as image:
        image.truncate(2**30)
        call("mkfs.ext4", "-q", "-F", "-d", volume, image.name)
        call("mount", "-o", "loop", image.name, volume)
    try:
        device = volume.stat().st_dev
        yield f"{os.major(device)}:{os.minor(device)}"
    finally:
        call("umount", "--lazy", volume)


@contextmanager
def throttled(process, device, writes_per_second):
    groups = dict(line.split(":")[1:] for line in Path(f"/proc/{process}/cgroup").read_text().splitlines())
    # The sandbox has mounted only its own part of the tree.
    limit = THROTTLES / "kubepods" / groups["blkio"].partition("/kubepods/")[2] / "blkio.throttle.write_iops_device"
    limit.write_text(f"{device} {writes_per_second}")
    try:
        yield
    finally:
        with suppress(FileNotFoundError):
            limit.write_text(f"{device} 0")
