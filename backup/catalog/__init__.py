"""Questions about what a bucket holds: which backups exist, what a point means, and what may be deleted."""
