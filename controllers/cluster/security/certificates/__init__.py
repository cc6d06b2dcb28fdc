"""The loop that issues and renews certificates, and the checks of those that members are given."""
