"""Programs that users run beside the operator, built from their Go modules. Run this outside the sandbox."""

import json
import shutil
from pathlib import Path

from sandbox import tools
from sandbox.cache import cached, digest
from sandbox.shell import call

CERT_MANAGER = "github.com/cert-manager/cert-manager@v1.21.3"
AUTOSCALER = "k8s.io/autoscaler/vertical-pod-autoscaler"
AUTOSCALER_VERSION = "v1.5.1"
AUTOSCALER_PARTS = ("recommender", "updater", "admission-controller")


def cert_manager():
    return tools.go_program("cert-manager", CERT_MANAGER, Path(__file__).parent / "cert_manager/main.go")


def cert_manager_crds():
    return _module_files("cert-manager-crds", CERT_MANAGER, "deploy/crds/cert-manager.io_*.yaml")


def autoscaler(part):
    return tools.go_program(f"vpa-{part}", f"{AUTOSCALER}/pkg/{part}@{AUTOSCALER_VERSION}")


def autoscaler_manifests():
    return _module_files("vpa-manifests", f"{AUTOSCALER}@{AUTOSCALER_VERSION}", "deploy/vpa-*.yaml")


def kstatus():
    return tools.go_program("kstatus", "sigs.k8s.io/cli-utils@v0.37.2", Path(__file__).parent / "kstatus/main.go")


def network_policies():
    return tools.go_program("kube-network-policies", "sigs.k8s.io/kube-network-policies/cmd@v0.8.0")


def _module_files(name, module, pattern):
    def copy(directory):
        found = json.loads(call(tools.go(), "mod", "download", "-json", module, cwd=directory))
        for file in Path(found["Dir"]).glob(pattern):
            shutil.copyfile(file, directory / file.name)

    return cached(f"{name}-{digest(module)}", copy)


if __name__ == "__main__":
    cert_manager()
    cert_manager_crds()
    network_policies()
    kstatus()
    autoscaler_manifests()
    for part in AUTOSCALER_PARTS:
        autoscaler(part)
