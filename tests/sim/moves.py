"""One life of two or three sites: two Git repositories swap `standby` at any moment, while stores and links fail.

With an even seed nobody asks for a takeover. No write may then be lost, and no two sites may ever serve.
"""

from tests.sim.advice import Advice
from tests.sim.changes import AUTH, OPEN
from tests.sim.life import Outcome
from tests.sim.promises.violation import Violation
from tests.sim.sites import STORES, sites

_BOUND = 20 * 60
_FAULTS = 30
_OF_A_CONTROLLER = ("kill_controller", "kill_controller", "freeze_controller", "lose_answers", "delay_events")
_OF_A_POD = ("kill_etcd", "delete_pod")


def live(seed, outcome=None, verbose=False):
    """Raises Violation. `outcome` then has what happened until that."""
    outcome = outcome or Outcome()
    with sites(seed, verbose, count=3 if seed % 3 == 0 else 2) as simulated:
        for site in simulated:
            site.world.trace = outcome.trace
        life = _Life(simulated, outcome.faults, may_take_over=seed % 2 == 1)
        life.begin()
        life.weather_a_storm()
        life.recover()
    return outcome


class _Life:
    def __init__(self, simulated, counts, may_take_over):
        self._sites = simulated
        self._random = simulated.world.random
        self._counts = counts
        self._may_take_over = may_take_over

    def begin(self):
        random = self._random
        for site in self._sites:
            site.world.skew = random.choice((0, 0, 2))
        self._is_persistent = random.random() < 0.8
        storage = {"persistence": self._is_persistent}
        security = random.choice((OPEN, OPEN, {}, AUTH))
        self._sites.start(replicas=random.choice((1, 1, 3)), storage=storage, security=security)

    def weather_a_storm(self):
        random = self._random
        pace = random.choice((0.5, 2, 6))
        kinds = ["swap", "swap", "flip", "flip", "promote_all", "controller", "controller", "store", "link", "api"]
        kinds += ["pod", "site", "hibernate"] if self._is_persistent else []
        kinds += ["takeover"] if self._may_take_over else []
        for _ in range(_FAULTS):
            kind = random.choice(kinds)
            getattr(self, f"_{kind}")(random.choice(self._sites.all), 1 + random.expovariate(1 / (3 * pace)))
            self._counts[kind] += 1
            self._sites.run(random.expovariate(1 / pace))

    def _swap(self, wanted, _):
        for site in self._sites:
            site.user.edit(standby=site is not wanted)

    def _flip(self, site, _):
        site.user.edit(standby=not site.user.spec["standby"])

    def _promote_all(self, *_):
        serving = self._sites.serving
        for site in self._sites:
            site.user.edit(standby=site in serving)

    def _takeover(self, site, _):
        self._sites.take_over(site)

    def _hibernate(self, site, seconds):
        replicas = site.user.spec["replicas"]
        if replicas:
            site.user.edit(replicas=0)
            site.world.loop.call_later(seconds, lambda: site.user.edit(replicas=replicas))

    def _controller(self, site, seconds):
        fault = getattr(site.faults, self._random.choice(_OF_A_CONTROLLER))
        fault(self._random.choice(("cluster", "backup")), seconds)

    def _store(self, _, seconds):
        endpoint = self._random.choice(STORES)
        for site in self._sites:
            site.faults.cut_link(endpoint, seconds)

    def _link(self, site, seconds):
        site.faults.cut_link(self._random.choice(STORES), seconds)

    def _api(self, site, seconds):
        site.faults.stop_api_server(seconds)

    def _site(self, site, seconds):
        site.faults.lose_site(seconds)

    def _pod(self, site, _):
        pod = site.faults.pod(self._random.randrange(site.user.spec["replicas"] or 1))
        if pod:
            getattr(site.faults, self._random.choice(_OF_A_POD))(pod)

    def recover(self):
        """One site is wanted, and serves in the end. Only after a takeover may that need another."""
        all_sites = self._sites
        for site in all_sites:
            site.faults.end()
        wanted = self._random.choice(all_sites.all)
        self._swap(wanted, 0)
        others = [site for site in all_sites if site is not wanted]

        def is_well():
            are_ready = all(site.user.condition("StandbyReady").status == "True" for site in others)
            return are_ready and all_sites.serving == [wanted] and wanted.user.is_content and wanted.client.is_served

        for _ in range(2):  # a takeover, and giving up the volumes that were kept
            if all_sites.has_taken_over and not all_sites.happens(is_well, _BOUND / 4):
                self._follow_advice(wanted)
        all_sites.until(is_well, _BOUND)
        state = wanted.client.endpoints()[0].state
        kept = set().union(*(site.promises.kept_writes for site in all_sites)) if all_sites.has_taken_over else set()
        if lost := all_sites.acknowledged.keys() - state.keys.keys() - kept:
            raise Violation(1, f"{len(lost)} acknowledged writes are neither served nor archived")

    def _follow_advice(self, site):
        if "kubectl etcd takeover" in site.user.condition("Ready").message:
            self._sites.take_over(site)
        elif site.user.condition("Synchronized").reason == "VolumeKept":
            Advice(site).pending()()
