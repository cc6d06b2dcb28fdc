"""An admission policy that refuses one resource in one namespace."""

from contextlib import contextmanager

from tests.support.node import kubectl, wait


@contextmanager
def refusing(namespace, resource, *attempt):
    """`attempt` is a kubectl command that the policy refuses, by which to tell that it holds."""
    metadata, version = {"name": namespace}, "admissionregistration.k8s.io/v1"
    rule = {"apiGroups": ["*"], "apiVersions": ["*"], "resources": [resource], "operations": ["*"]}
    here = {"matchLabels": {"kubernetes.io/metadata.name": namespace}}
    specs = {
        "ValidatingAdmissionPolicy": {
            "matchConstraints": {"resourceRules": [rule], "namespaceSelector": here},
            "validations": [{"expression": "false", "message": "frozen"}],
        },
        "ValidatingAdmissionPolicyBinding": {"policyName": namespace, "validationActions": ["Deny"]},
    }
    items = [{"apiVersion": version, "kind": kind, "metadata": metadata, "spec": spec} for kind, spec in specs.items()]
    policy = {"apiVersion": "v1", "kind": "List", "items": items}

    def frozen():
        return "frozen" in kubectl("-n", namespace, *attempt, "--dry-run=server", check=False)

    kubectl("create", "-f-", input=policy)
    try:
        wait(frozen)
        yield
    finally:
        kubectl("delete", "-f-", input=policy)
    wait(lambda: not frozen())
