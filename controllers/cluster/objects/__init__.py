"""One builder for each kind of object that a cluster owns. All are pure functions of the spec and the record."""
