"""The loop that restores chosen keys: it takes the request, takes a safety backup, and runs the Job that writes."""
