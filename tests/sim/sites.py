"""Several sites, each with a Kubernetes, an operator and a client of its own. They share nothing but two stores."""

from contextlib import contextmanager
from functools import partial

from tests.sim.promises.violation import Violation
from tests.sim.simulation import Simulation, worlds
from tests.sim.user import S3
from tests.sim.world.store import FIRST

SECOND = "http://second-store"
STORES = (FIRST, SECOND)
NAMES = ("east", "west", "north")
SMALL = {"replicas": 1, "security": {"tls": {"enabled": False}}}


def backup_of(name):
    """East writes to the first store and copies to the second. The others do it the other way round."""
    own, other = (FIRST, SECOND) if name == "east" else (SECOND, FIRST)
    copy = {"name": "other", "s3": _s3(other)}
    return {"s3": _s3(own), "folder": "team/main", "copies": [copy], "continuous": {}}


def _s3(endpoint):
    return S3 | {"endpoint": endpoint} | ({"bucket": "second", "prefix": "far/away"} if endpoint == SECOND else {})


class Sites:
    """It checks what no site can see by itself: that two never serve, and that a handover has every write."""

    def __init__(self, made):
        self.all = [Simulation(world) for world in made]
        self.world = made[0]
        self.has_taken_over = False
        for site in self.all:
            site.promises.share_history_of(self.all[0].promises)
            site.promises.on_new_data.append(partial(self._on_new_data, site))
            site.client.on_turn.append(self._check_one_serves)

    def __iter__(self):
        return iter(self.all)

    @property
    def time(self):
        return self.world.loop.time()

    @property
    def serving(self):
        """The sites that have a quorum, whether or not it takes writes."""
        return [site for site in self.all if any(server.leader for server in site.world.raft.servers)]

    @property
    def acknowledged(self):
        return {key: when for site in self.all for key, when in site.client.acknowledged.items()}

    def run(self, seconds):
        self.all[0].run(seconds)
        for site in self.all:
            if site.promises.violation:
                raise site.promises.violation

    def happens(self, condition, within):
        deadline = self.time + within
        while not condition():
            if self.time >= deadline:
                return False
            self.run(0.25)
        return True

    def until(self, condition, within=300):
        if not self.happens(condition, within):
            raise Violation("liveness", f"what was awaited did not happen in {within} s.{self.summary()}")

    def summary(self):
        return "".join(f"\n{site.world.name}:{site.user.summary()}" for site in self.all)

    def start(self, **spec):
        """The first site serves, and the others are its standbys."""
        for site in self.all:
            site.user.apply(**{"backup": backup_of(site.world.name), "standby": site is not self.all[0]} | spec)
        first = self.all[0]
        self.until(lambda: first.user.is_content and first.client.is_served)

    def take_over(self, site, options=""):
        """As the plugin does it."""
        self.has_taken_over = True
        site.user.edit(standby=False)
        site.user.request("takeover", f"{next(site.world.numbers)} {options}")

    def _check_one_serves(self):
        serving = self.serving
        if len(serving) > 1 and not self.has_taken_over:
            names = " and ".join(site.world.name for site in serving)
            serving[0].promises.broken("sites", f"{names} both serve, and nobody has asked for a takeover")

    def _on_new_data(self, site, state):
        self._check_one_serves()
        began = site.user.status.record.began
        highest = max((revision for _, revision in self.acknowledged.values()), default=0)
        if began and began.cause == "handover" and state.revision <= highest and not self.has_taken_over:
            site.promises.broken(7, f"the handover starts at revision {state.revision}, and {highest} was served")
        lacking = self.acknowledged.keys() - state.keys.keys()
        if lacking and not self.has_taken_over:
            site.promises.broken(1, f"{site.world.name} serves without {len(lacking)} acknowledged writes")


@contextmanager
def sites(seed=0, verbose=False, count=2):
    with worlds(seed, verbose, NAMES[:count]) as made:
        yield Sites(made)


def says(both, site, type, reason, within=300):
    both.until(lambda: site.user.condition(type).reason == reason, within)
    return site.user.condition(type).message


def serves_alone(both, site):
    both.until(lambda: both.serving == [site] and site.client.is_served and site.user.is_content)
