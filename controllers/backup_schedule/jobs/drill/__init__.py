"""The loop that runs drills, which test-restore the newest point in a Job."""
