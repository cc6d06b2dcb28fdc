from hypothesis import HealthCheck, settings

# Either would make these timed tests.
settings.register_profile("untimed", deadline=None, suppress_health_check=[HealthCheck.too_slow])
settings.load_profile("untimed")
