"""The loop that prepares a restore: it resolves the point, verifies it, and takes a safety backup."""
