"""Reaching a store: its ports, its settings, deadlines and threads. Nothing here knows what is stored."""
