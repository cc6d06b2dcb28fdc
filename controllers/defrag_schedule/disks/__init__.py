"""Finds slow disks, and takes leadership away from one. It runs while the defrag loop has no work of its own."""
