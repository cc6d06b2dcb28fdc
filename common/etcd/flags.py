"""Flags that both a member and its gate's own etcd need."""

SKIP_ADDRESS_CHECK = "peer-skip-client-san-verification"


def peers_by_name(series: str, common_name: str) -> dict[str, str]:
    """A peer is known by its certificate's common name. Checking its address too would wait for DNS at each start."""
    prefix = "experimental-" if series == "3.5" else ""
    return {"peer-cert-allowed-cn": common_name, prefix + SKIP_ADDRESS_CHECK: "true"}
