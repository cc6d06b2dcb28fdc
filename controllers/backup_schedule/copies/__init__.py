"""Keeps a copier running for each store of a cluster that has copies, and reports how far each has come."""
