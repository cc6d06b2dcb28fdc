"""Changes of the spec that restart or replace healthy members, one at a time."""
