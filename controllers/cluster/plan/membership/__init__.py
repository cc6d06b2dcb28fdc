"""Who is a member: growing, shrinking and healing, and what is left to do without a quorum."""
