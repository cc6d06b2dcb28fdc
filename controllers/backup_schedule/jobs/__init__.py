"""The loops whose work is a plan that a Job follows: restores, restores of chosen keys, and drills."""
