"""Giving every member new data at once, as a bootstrap and a restore do."""
