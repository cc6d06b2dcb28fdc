"""Hosts the controllers: watches, queue, leader election, probes."""
