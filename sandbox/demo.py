"""`make demo`: a cluster is born, backed up, defragmented, harmed and restored. Every claim is checked."""

import json
import os
import subprocess
import time
from collections.abc import Callable
from typing import Any

import yaml
from rich.console import Console
from rich.syntax import Syntax

from common.units import format_bytes

NAMESPACE = "demo"
KEYS = 100
PHASES = {
    "Preparing": "A Job restores the backup elsewhere, and a safety backup is taken. The cluster still serves.",
    "Restoring": "The backup is proven. The members stop, and start on its data.",
}
console = Console(highlight=False, soft_wrap=True)


def run(*command: str, input: str | None = None) -> str:
    done = subprocess.run(command, input=input, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"{' '.join(command)} failed: {done.stderr.strip()}")
    return done.stdout


def kubectl(*words: str, input: str | None = None) -> str:
    return run("kubectl", f"--namespace={NAMESPACE}", *words, input=input)


def etcdctl(*words: str, input: str | None = None) -> Any:
    endpoint = f"--endpoints=main-0.main-headless.{NAMESPACE}.svc:2379"
    return json.loads(run("etcdctl", endpoint, "--command-timeout=30s", "--write-out=json", *words, input=input))


def status() -> Any:
    return json.loads(kubectl("get", "etcdcluster/main", "-ojson")).get("status", {})


def chapter(title: str) -> None:
    console.print(f"\n[bold]{title}")


def check(holds: object, claim: str) -> None:
    if not holds:
        raise SystemExit(f"This did not hold: {claim}")
    console.print(f"  [green]✓[/] {claim}")


def wait_until(done: Callable[[Any], object], progress: Callable[[Any], str]) -> Any:
    deadline, said = time.monotonic() + 300, [""]
    with console.status(""):
        while not done(now := status()):
            if time.monotonic() > deadline:
                raise SystemExit(f"No end after five minutes: {said[-1]}")
            if (line := progress(now)) not in said:
                said.append(line)
                console.print(f"  … {line}", style="dim", markup=False)
            time.sleep(0.5)
    return now


def condition(now: Any, type: str) -> Any:
    return next((found for found in now.get("conditions", []) if found["type"] == type), {"status": "", "message": ""})


def synchronized() -> Any:
    return wait_until(
        lambda now: condition(now, "Synchronized")["status"] == "True",
        lambda now: f"{now.get('readyReplicas', 0)} of 3 members are ready.",
    )


def file_size() -> int:
    return int(etcdctl("endpoint", "status")[0]["Status"]["dbSize"])


def key_count() -> int:
    return int(etcdctl("get", "/app/", "--prefix", "--keys-only").get("count", 0))


def declare() -> None:
    chapter("1. Declare a cluster")
    kubectl("delete", "namespace", NAMESPACE, "--ignore-not-found")
    kubectl("create", "namespace", NAMESPACE)
    keys = (f"--from-literal={key}={os.environ[key]}" for key in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"))
    kubectl("create", "secret", "generic", "s3", *keys)
    s3 = {"bucket": "backups", "endpoint": os.environ["S3_ENDPOINT"], "credentialsSecret": "s3"}
    spec = {"replicas": 3, "backup": {"s3": s3}}
    body = {"apiVersion": "etcd.aenix.io/v1alpha1", "kind": "EtcdCluster", "metadata": {"name": "main"}, "spec": spec}
    manifest = yaml.safe_dump(body, sort_keys=False)
    console.print(Syntax(manifest.strip(), "yaml", padding=(0, 2), background_color="default"))
    kubectl("apply", "--filename=-", input=manifest)
    now = synchronized()
    check(now["readyReplicas"] == 3, f"three members are Ready, on etcd {now['version']}")


def write() -> int:
    chapter("2. Write keys, and leave some waste behind")
    etcdctl("txn", input="\n" + "".join(f"put /app/{n} value-{n}\n" for n in range(KEYS)) + "\n\n")
    for _ in range(12):
        etcdctl("put", "/scratch", input="x" * 2**20)
    etcdctl("del", "/scratch")
    revision: int = etcdctl("put", "/marker", "done")["header"]["revision"]
    run("etcdctl", f"--endpoints=main.{NAMESPACE}.svc:2379", "compact", "--physical", str(revision))
    check(key_count() == KEYS, f"{KEYS} keys are under /app/")
    return revision


def schedule(revision: int) -> None:
    chapter("3. Schedule a backup and a defragmentation for every minute")
    bloated = file_size()
    every_minute = {"schedule": "* * * * *"}
    patch = {"spec": {"backup": every_minute, "defrag": every_minute | {"minReclaim": "1Mi"}}}
    kubectl("patch", "etcdcluster/main", "--type=merge", "--patch", json.dumps(patch))
    now = wait_until(
        lambda now: now.get("backup", {}).get("lastName") and now.get("defrag", {}).get("reclaimedBytes"),
        lambda now: "Waiting for the full minute.",
    )
    check(now["backup"]["lastRevision"] >= revision, f"s3://backups/{now['backup']['lastKey']} has the keys")
    check(
        file_size() < bloated / 2,
        f"the database file shrank from {format_bytes(bloated)} to {format_bytes(file_size())}",
    )


def restore() -> None:
    chapter("4. Someone deletes the keys by accident")
    backup = status()["backup"]["lastName"]
    revision = etcdctl("del", "/app/", "--prefix")["header"]["revision"]
    check(key_count() == 0, "the keys are gone")

    chapter("5. One annotation brings them back")
    console.print(f"  $ kubectl annotate etcdcluster main etcd.aenix.io/restore={backup}")
    kubectl("annotate", "etcdcluster/main", f"etcd.aenix.io/restore={backup}")
    now = wait_until(
        lambda now: now.get("restore", {}).get("phase") in ("Succeeded", "Failed"),
        lambda now: PHASES.get(now.get("restore", {}).get("phase"), ""),
    )
    check(now["restore"]["phase"] == "Succeeded", now["restore"]["message"])
    synchronized()
    check(key_count() == KEYS, f"all {KEYS} keys are back")
    check(etcdctl("get", "/marker")["header"]["revision"] > revision, "the revision did not go back")


if __name__ == "__main__":
    declare()
    schedule(write())
    restore()
    console.print(
        f"\nThe cluster still runs: try `sandbox/run kubectl etcd status main -n {NAMESPACE}`. `make down` ends it."
    )
