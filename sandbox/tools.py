"""The programs that the sandbox and the tests run, fetched into the cache on first use. No root needed."""

import asyncio
import getpass
import os
import re
import shutil
import sys
import tempfile
from pathlib import Path

from common.etcd.versions import NEWEST
from sandbox.cache import CACHE, cached, digest
from sandbox.shell import SandboxError, call, say

ETCD_VERSIONS = {series: str(version) for series, version in NEWEST.items()}
GO = ["go-nocgo 1.26.*"]
KUBERNETES = os.environ.get("KUBERNETES") or "1.34"
CONDA = [
    f"kubernetes-server {KUBERNETES}.*",
    f"kubernetes-client {KUBERNETES}.*",
    "kubernetes-helm 4.*",
    "cni-plugins 1.*",
    "coredns 1.*",
    "minio-server 2025.*",
    "runc 1.*",
    "zstd 1.*",
]
NODE = ["nodejs 24.*"]
AZURITE = "azurite@3.37.0"
DEBIAN = ["age", "busybox-static", "containerd", "iproute2", "iptables", "nftables", "prometheus"]


def etcd(version: str) -> Path:
    """A directory with etcd, etcdctl and etcdutl. An unpinned version borrows its minor's two tools."""
    version = "v" + version.removeprefix("v")
    if not re.fullmatch(r"v3\.\d+\.\d+", version) or not (pinned := ETCD_VERSIONS.get(version[1:].rpartition(".")[0])):
        raise SandboxError(f"cannot build etcd {version}: name a release of {', '.join(ETCD_VERSIONS)}, like v3.5.12")

    def build(directory: Path) -> None:
        modules = {"etcd": "server", "etcdctl": "etcdctl", "etcdutl": "etcdutl"}
        if version != pinned:
            for tool in ("etcdctl", "etcdutl"):
                (directory / tool).hardlink_to(etcd(pinned) / tool)
                del modules[tool]
        say(f"building etcd {version} (a few minutes, once)")
        targets = {directory / name: f"go.etcd.io/etcd/{module}/v3" for name, module in modules.items()}
        _go_build([f"{package}@{version}" for package in targets.values()], targets)

    return cached(f"etcd-{version}", build)


def etcd_home() -> Path:
    """What the operator's image has in /opt/etcd: <minor>/etcd and <minor>/etcdutl."""

    def link(directory: Path) -> None:
        for minor, version in ETCD_VERSIONS.items():
            (directory / minor).mkdir()
            for name in ("etcd", "etcdutl"):
                (directory / minor / name).hardlink_to(etcd(version) / name)

    return cached(f"etcd-home-{digest(ETCD_VERSIONS)}", link)


def programs() -> Path:
    """The bin directory of kube-*, kubelet, kubectl, helm, minio, coredns, runc and zstd."""
    return conda("programs", CONDA) / "bin"


def azurite() -> list[Path]:
    """The command that runs Microsoft's emulator of Azure Blob Storage."""
    node = conda("node", NODE) / "bin"

    def install(directory: Path) -> None:
        say(f"fetching {AZURITE}")
        path = os.pathsep.join((str(node), os.environ["PATH"]))
        options = ("--ignore-scripts", "--no-audit", "--no-fund", "--no-update-notifier", "--cache", CACHE / "npm")
        call(node / "npm", "install", "--prefix", directory, *options, AZURITE, env=os.environ | {"PATH": path})

    return [node / "node", cached(f"azurite-{digest(AZURITE)}", install) / "node_modules/.bin/azurite-blob"]


def debian(packages: list[str] = DEBIAN) -> Path:
    """Launchers for the programs in these packages, which are unpacked into the cache and never installed."""
    name = f"debian-{digest(packages)}"

    def unpack(directory: Path) -> None:
        say(f"fetching {', '.join(packages)}")
        _apt_unpack(packages, directory / "root")
        _write_launchers(directory, CACHE / name)

    return cached(name, unpack) / "bin"


def pip() -> None:
    """Give pip to the running environment, for a Python that lacks ensurepip."""
    wheel = next((debian(["python3-pip-whl"]).parent / "root").glob("**/pip-*.whl"))
    call(sys.executable, wheel / "pip", "install", "--no-index", wheel)


def go_program(name: str, module: str, main: Path | None = None) -> Path:
    """The main package `module`, which ends in @version, or the file `main` built with that module."""

    def build(directory: Path) -> None:
        say(f"building {name} (once)")
        _go_build([module], {directory / name: "." if main else module.partition("@")[0]}, main)

    return cached(f"go-{name}-{digest(module, main and main.read_text())}", build) / name


def _go_build(modules: list[str], targets: dict[Path, str], main: Path | None = None) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        options = {"cwd": scratch, "env": os.environ | {"CGO_ENABLED": "0", "GOFLAGS": "-mod=mod", "GOWORK": "off"}}
        if main:
            shutil.copy(main, scratch)
        call(go(), "mod", "init", "build", **options)
        call(go(), "get", *modules, **options)
        for output, package in targets.items():
            call(go(), "build", "-buildvcs=false", "-ldflags=-s -w", "-o", output, package, **options)


def go() -> Path:
    """The machine's Go, unless it is too old for the newest etcd."""
    if (
        (own := shutil.which("go"))
        and (minor := re.search(r"go1\.(\d+)", call(own, "version")))
        and int(minor[1]) >= 26
    ):
        return Path(own)
    return conda("go", GO) / "bin/go"


def conda(name: str, specs: list[str]) -> Path:
    name = f"{name}-{digest(specs)}"

    async def install(directory: Path) -> None:
        import rattler

        say(f"fetching {', '.join(specs)}")
        records = await rattler.solve(["conda-forge"], specs, virtual_packages=rattler.VirtualPackage.detect())
        # Some programs get their own location written into them, and it must be the final one.
        await rattler.install(
            records, directory, alternative_target_prefix=CACHE / name, cache_dir=CACHE / "conda", show_progress=False
        )

    return cached(name, lambda directory: asyncio.run(install(directory)))


def _apt_unpack(packages: list[str], root: Path) -> None:
    """Unpack the packages, and those of their dependencies that this machine lacks."""
    with tempfile.TemporaryDirectory() as scratch:
        for part in ("lists/partial", "archives/partial"):
            Path(scratch, part).mkdir(parents=True)
        settings = {
            "Dir::State::Lists": f"{scratch}/lists",
            "Dir::Cache": scratch,
            "Debug::NoLocking": "true",
            "APT::Sandbox::User": getpass.getuser(),
        }
        # Read last, so that it can drop the machine's hooks, which act on the machine's own apt directories.
        config = Path(scratch, "apt.conf")
        config.write_text(
            "".join(f'{key} "{value}";\n' for key, value in settings.items())
            + "".join(f"#clear APT::Update::{hook};\n" for hook in ("Pre-Invoke", "Post-Invoke", "Post-Invoke-Success"))
        )
        apt = ["apt-get", "--config-file", config, "--yes"]
        call(*apt, "update")
        call(*apt, "install", "--download-only", "--reinstall", "--no-install-recommends", *packages)
        for archive in Path(scratch, "archives").glob("*.deb"):
            call("dpkg-deb", "--extract", archive, root)


def _write_launchers(draft: Path, final: Path) -> None:
    """Each launcher points its own program at the unpacked libraries, which no other program should see."""
    root = draft / "root"

    def found(*patterns: str) -> str:
        return ":".join(str(final / path.relative_to(draft)) for pattern in patterns for path in root.glob(pattern))

    libraries, extensions = found("lib/*-linux-*", "usr/lib/*-linux-*"), found("usr/lib/*/xtables")
    (draft / "bin").mkdir()
    for program in (path for place in ("bin", "sbin", "usr/bin", "usr/sbin") for path in root.glob(f"{place}/*")):
        if program.exists():
            # The names that update-alternatives would have made: iptables-nft-save is iptables-save.
            launcher = draft / "bin" / re.sub(r"^(ip6?tables)-nft", r"\1", program.name)
            target = final / program.relative_to(draft)
            launcher.write_text(
                f'#!/bin/sh\nLD_LIBRARY_PATH="{libraries}" XTABLES_LIBDIR="{extensions}" exec "{target}" "$@"\n'
            )
            launcher.chmod(0o755)
