"""Reaching an S3 bucket: addresses, trust, deadlines and threads. Nothing here knows what is stored."""
