"""The ten promises of docs/architecture.md. The world calls these checks at each step that could break one.

They judge by what really is on the disks, in etcd and in the bucket, and not by what the operator believes.
"""

from tests.sim.promises.access import AccessPromises
from tests.sim.promises.copies import CopyPromises
from tests.sim.promises.data import DataPromises
from tests.sim.promises.service import ServicePromises
from tests.sim.promises.violation import Violation


class Promises(AccessPromises, CopyPromises, DataPromises, ServicePromises):
    def __init__(self, world, user, client):
        self._world = world
        self._user = user
        self._client = client
        self.violation = None
        self.turbulence = 0
        """How many faults are under way beside which the operator need only be safe."""
        self._disturbed_until = 0.0
        AccessPromises.__init__(self)
        CopyPromises.__init__(self)
        DataPromises.__init__(self)
        ServicePromises.__init__(self)

    def broken(self, promise, what):
        """It does not raise, because the operator would catch that."""
        if not self.violation:
            self.violation = Violation(promise, what)
            self._world.loop.stop()

    def disturb(self, seconds=0):
        self._disturbed_until = max(self._disturbed_until, self._world.loop.time() + seconds)

    @property
    def calm_for(self):
        """The seconds in which nothing has happened that the operator could not have seen coming."""
        return 0 if self.turbulence else self._world.loop.time() - self._disturbed_until
