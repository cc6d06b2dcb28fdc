"""The loop that agrees with the other sites of the folder on whose turn it is to serve."""
