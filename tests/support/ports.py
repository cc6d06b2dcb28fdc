"""The real ports, for a test that runs one part of a controller."""

from dataclasses import replace

from controllers.runtime.process import real_ports
from controllers.runtime.settings import Settings


def ports(kube, **others):
    return replace(real_ports(Settings("me", "image"), kube), **others)
