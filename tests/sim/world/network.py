"""Pods' addresses, the names that lead to them after a while, and who reaches whom."""

from itertools import count


class Network:
    def __init__(self, world):
        self._world = world
        self._addresses = count(1)
        self._names = {}
        self.pods = {}
        """By IP address."""
        self.dns_lag = 0.2
        self.hides_members = False
        """Only the operator cannot reach them."""

    def attach(self, pod):
        number = next(self._addresses)
        address = f"10.244.{number // 250}.{number % 250 + 1}"
        self.pods[address] = pod
        spec = pod.body["spec"]
        if "subdomain" in spec:
            name = f"{spec['hostname']}.{spec['subdomain']}.{pod.namespace}.svc"
            self._world.loop.call_later(self.dns_lag, self._publish, name, address)
        return address

    def detach(self, address):
        self.pods.pop(address, None)

    def resolve(self, address):
        """The Pod that a host and port lead to."""
        host = address.rpartition(":")[0]
        return self.pods.get(self._names.get(host, host))

    def links(self, one, other):
        return one.node is other.node or not (one.node.is_cut_off or other.node.is_cut_off)

    def reaches(self, caller, pod):
        """A caller of None is the operator."""
        if pod is None:
            return False
        return self.links(caller, pod) if caller else not (pod.node.is_cut_off or self.hides_members)

    def _publish(self, name, address):
        if address in self.pods:
            self._names[name] = address
            self._world.raft.update()
