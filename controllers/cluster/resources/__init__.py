"""The objects that a cluster owns. Each is built by a pure function of the spec and the record."""
