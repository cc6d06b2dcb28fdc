"""The loop that takes backups, prunes them, and keeps the change log running."""
