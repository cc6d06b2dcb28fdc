"""`make demo`: a cluster is born, backed up, defragmented, harmed, restored and moved. Every claim is checked."""

import argparse
import json
import os
import secrets
import shlex
import subprocess
import time
from collections.abc import Callable
from typing import Any

import yaml
from rich.console import Console
from rich.prompt import Confirm
from rich.syntax import Syntax

from common.units import format_bytes

S3_KEYS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")
KEYS = 100
PHASES = {
    "Preparing": "A Job restores the backup elsewhere, and a safety backup is taken. The cluster still serves.",
    "Restoring": "The backup is proven. The members stop, and start on its data.",
}
console = Console(highlight=False, soft_wrap=True)
scope: list[str] = []
"""The flags that keep every call of kubectl in one namespace of one cluster."""


def run(*command: str, input: str | None = None) -> str:
    done = subprocess.run(command, input=input, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"{' '.join(command)} failed: {done.stderr.strip()}")
    return done.stdout


def kubectl(*words: str, input: str | None = None) -> str:
    return run("kubectl", *scope, *words, input=input)


def etcdctl(*words: str, input: str | None = None, name: str = "main") -> Any:
    inside = ("exec", "--stdin", f"{name}-0", "--container=etcd", "--", "etcdctl", "--command-timeout=30s")
    answer = kubectl(*inside, "--write-out=json", *words, input=input or "")
    return answer if words[0] == "compact" else json.loads(answer)


def status(name: str = "main") -> Any:
    return json.loads(kubectl("get", f"etcdcluster/{name}", "-ojson")).get("status", {})


def chapter(title: str) -> None:
    console.print(f"\n[bold]{title}")


def check(holds: object, claim: str) -> None:
    if not holds:
        raise SystemExit(f"This did not hold: {claim}")
    console.print(f"  [green]✓[/] {claim}")


def wait_until(done: Callable[[Any], object], progress: Callable[[Any], str], name: str = "main") -> Any:
    deadline, said = time.monotonic() + 300, [""]
    with console.status(""):
        while not done(now := status(name)):
            if time.monotonic() > deadline:
                raise SystemExit(f"No end after five minutes: {said[-1]} {failure(now, 'Synchronized')}")
            if (line := progress(now)) not in said:
                said.append(line)
                console.print(f"  … {line}", style="dim", markup=False)
            time.sleep(0.5)
    return now


def condition(now: Any, type: str) -> Any:
    return next((found for found in now.get("conditions", []) if found["type"] == type), {"status": "", "message": ""})


def failure(now: Any, type: str) -> str:
    return str(condition(now, type)["message"]) if condition(now, type)["status"] == "False" else ""


def synchronized() -> Any:
    return wait_until(
        lambda now: condition(now, "Synchronized")["status"] == "True",
        lambda now: f"{now.get('readyReplicas', 0)} of 3 members are ready.",
    )


def file_size() -> int:
    return int(etcdctl("endpoint", "status")[0]["Status"]["dbSize"])


def key_count() -> int:
    return int(etcdctl("get", "/app/", "--prefix", "--keys-only").get("count", 0))


def declare(namespace: str, s3: dict[str, str]) -> None:
    chapter("1. Declare a cluster")
    kubectl("create", "namespace", namespace)
    keys = {key: os.environ[key] for key in (*S3_KEYS, "AWS_SESSION_TOKEN") if os.environ.get(key)}
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s3"}, "stringData": keys}
    kubectl("create", "--filename=-", input=json.dumps(secret))
    spec = {"replicas": 3, "backup": {"s3": s3 | {"credentialsSecret": "s3"}}}
    body = {"apiVersion": "etcd.aenix.io/v1alpha1", "kind": "EtcdCluster", "metadata": {"name": "main"}, "spec": spec}
    manifest = yaml.safe_dump(body, sort_keys=False)
    console.print(Syntax(manifest.strip(), "yaml", padding=(0, 2), background_color="default"))
    kubectl("apply", "--filename=-", input=manifest)
    now = synchronized()
    check(now["readyReplicas"] == 3, f"three members are Ready, on etcd {now['version']}")
    now = wait_until(lambda now: condition(now, "Secured")["status"] and now.get("binding"), lambda now: "")
    check(condition(now, "Secured")["status"] == "True", "it is closed: peers and clients need a certificate")
    secret = json.loads(kubectl("get", "secret", now["binding"]["name"], "-ojson"))
    check("tls.crt" in secret["data"], f"the Secret {now['binding']['name']} has an administrator's certificate")


def write() -> int:
    chapter("2. Write keys, and leave some waste behind")
    etcdctl("txn", input="\n" + "".join(f"put /app/{n} value-{n}\n" for n in range(KEYS)) + "\n\n")
    for _ in range(12):
        etcdctl("put", "/scratch", input="x" * 2**20)
    etcdctl("del", "/scratch")
    revision: int = etcdctl("put", "/marker", "done")["header"]["revision"]
    etcdctl("compact", "--physical", str(revision))
    check(key_count() == KEYS, f"{KEYS} keys are under /app/")
    return revision


def schedule(revision: int, bucket: str) -> None:
    chapter("3. Schedule a backup and a defragmentation for every minute")
    bloated = file_size()
    every_minute = {"schedule": "* * * * *"}
    patch = {"spec": {"backup": every_minute, "defrag": every_minute | {"minReclaim": "1Mi"}}}
    kubectl("patch", "etcdcluster/main", "--type=merge", "--patch", json.dumps(patch))
    now = wait_until(
        lambda now: now.get("backup", {}).get("lastName") and now.get("defrag", {}).get("reclaimedBytes"),
        lambda now: failure(now, "BackupReady") or "Waiting for the full minute.",
    )
    check(now["backup"]["lastRevision"] >= revision, f"s3://{bucket}/{now['backup']['lastKey']} has the keys")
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


def restore_keys() -> None:
    chapter("6. One tenant loses its keys, and gets them back while another is served")
    backup, pods = status()["restore"]["backup"], member_containers()
    etcdctl("del", "/app/1", "--prefix")
    etcdctl("put", "/other-tenant/order", "written after the backup")
    lost, request = KEYS - key_count(), json.dumps({"point": backup, "prefixes": ["/app/"]})
    console.print(f"  $ kubectl annotate etcdcluster main etcd.aenix.io/restore-keys='{request}'", markup=False)
    kubectl("annotate", "etcdcluster/main", f"etcd.aenix.io/restore-keys={request}")
    now = wait_until(
        lambda now: now.get("restoreKeys", {}).get("phase") in ("Succeeded", "Failed"),
        lambda now: "A Job compares the backup with the present keys." if "restoreKeys" in now else "",
    )
    check(now["restoreKeys"]["phase"] == "Succeeded", now["restoreKeys"]["message"])
    check(now["restoreKeys"]["put"] == lost and key_count() == KEYS, f"the {lost} lost keys are back")
    check(etcdctl("get", "/other-tenant/order").get("count"), "the other tenant's newer write is still there")
    check(member_containers() == pods, "no member has restarted")


def move(namespace: str) -> None:
    chapter("7. A standby follows the backups, as it would in another region")
    main = json.loads(kubectl("get", "etcdcluster/main", "-ojson"))
    spec = {"standby": True, "backup": main["spec"]["backup"] | {"folder": f"{namespace}/main"}}
    body = {"apiVersion": main["apiVersion"], "kind": "EtcdCluster", "metadata": {"name": "west"}, "spec": spec}
    kubectl("apply", "--filename=-", input=json.dumps(body))
    now = wait_until(lambda now: condition(now, "StandbyReady")["status"] == "True", lambda now: "", "west")
    check(not now["replicas"], f"west runs no member. {condition(now, 'StandbyReady')['message']}")

    chapter("8. The two values of standby are swapped, and the cluster moves")
    etcdctl("put", "/last-write", "in the east")
    set_standby("west", False)
    set_standby("main", True)
    serves("west")
    check(etcdctl("get", "/last-write", name="west").get("count"), "west serves, and has the very last write")
    check(not status()["replicas"], "main has stopped")

    chapter("9. main takes over without asking, as after the loss of a region")
    wait_until(lambda now: now["backup"].get("lastName"), lambda now: "", "west")
    patch = {"metadata": {"annotations": {"etcd.aenix.io/takeover": "now"}}, "spec": {"standby": False}}
    etcdctl("put", "/only-west", "not archived yet", name="west")
    kubectl("patch", "etcdcluster/main", "--type=merge", "--patch", json.dumps(patch))
    serves("main")
    check(key_count() == KEYS, f"main serves again, with all {KEYS} keys")
    now = wait_until(lambda now: now["record"].get("standby", {}).get("timeline"), lambda now: "", "west")
    check(condition(now, "Ready")["reason"] == "TakenOver", "west has noticed, archived its last writes and stopped")
    set_standby("west", True)


def set_standby(name: str, standby: bool) -> None:
    patch = json.dumps({"spec": {"standby": standby}})
    console.print(f"  $ kubectl patch etcdcluster {name} --type=merge -p '{patch}'", markup=False)
    kubectl("patch", f"etcdcluster/{name}", "--type=merge", "--patch", patch)


def serves(name: str) -> None:
    wait_until(lambda now: now["readyReplicas"] == 3, lambda now: failure(now, "Ready"), name)


def member_containers() -> str:
    return kubectl(
        "get",
        "pods",
        "--selector=app.kubernetes.io/name=etcd",
        "-ojsonpath={.items[*].status.containerStatuses[*].containerID}",
    )


def play(namespace: str, s3: dict[str, str]) -> None:
    declare(namespace, s3)
    schedule(write(), s3["bucket"])
    restore()
    restore_keys()
    move(namespace)


def in_the_sandbox() -> None:
    scope.append("--namespace=demo")
    kubectl("delete", "namespace", "demo", "--ignore-not-found")
    play("demo", {"bucket": "backups", "endpoint": os.environ["S3_ENDPOINT"]})
    console.print("\nThe cluster still runs: try `sandbox/run kubectl etcd status main -n demo`. `make down` ends it.")


def in_your_cluster(context: str, s3: dict[str, str]) -> None:
    if missing := [key for key in S3_KEYS if not os.environ.get(key)]:
        raise SystemExit(f"Set {' and '.join(missing)} to keys that may write to the bucket.")
    namespace = f"etcd-demo-{secrets.token_hex(3)}"
    scope.extend([f"--context={context}", f"--namespace={namespace}"])
    if "etcdclusters.etcd.aenix.io" not in kubectl("api-resources", "--api-group=etcd.aenix.io", "--output=name"):
        raise SystemExit(f"The operator is not installed in {context}. docs/production.md says how to install it.")
    server, folder = kubectl("config", "view", "--minify", "-ojsonpath={..server}"), f"s3://{s3['bucket']}/{namespace}/"
    plan = f"This creates the namespace {namespace} in {context} ({server}), with three etcd members and your S3 keys."
    console.print(f"{plan} It writes backups to {folder}.", markup=False)
    if not Confirm.ask("Continue?", default=False):
        raise SystemExit("Nothing was changed.")
    try:
        play(namespace, s3)
    finally:
        removal = shlex.join(["kubectl", f"--context={context}", "delete", "namespace", namespace])
        console.print(f"\nThe cluster keeps running until you run `{removal}`. Then delete {folder}.", markup=False)


def main() -> None:
    parser = argparse.ArgumentParser(prog="make demo", description=__doc__)
    for name in ("context", "bucket", "endpoint", "region"):
        parser.add_argument(f"--{name}", type=str.strip, default="")
    s3 = {name: value for name, value in vars(parser.parse_args()).items() if value}
    if not s3 and "SANDBOX_STATE" in os.environ:
        in_the_sandbox()
    elif "context" in s3 and "bucket" in s3:
        in_your_cluster(s3.pop("context"), s3)
    else:
        raise SystemExit("Name both your cluster and your bucket: make demo CONTEXT=name BUCKET=name")


if __name__ == "__main__":
    try:
        main()
    except EOFError:
        raise SystemExit("\nThere was no answer, so nothing was changed.") from None
