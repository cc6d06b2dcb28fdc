"""The verbs of a test that tells one particular sequence on the model."""

from dataclasses import replace
from random import Random

from tests.support.model import World


def running(**desired):
    world = World(Random(0), **desired)
    world.run()
    return world


def ask(world, **desired):
    world.desired = replace(world.desired, **desired)


def passes(world, count=40):
    taken = []
    for _ in range(count):
        world.tick(1)
        taken.append(world.reconcile())
    return taken


def reaches(world, reason):
    return world.run(lambda action: getattr(action, "reason", "") == reason)
