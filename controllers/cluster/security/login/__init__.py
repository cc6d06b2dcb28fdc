"""Root's login. controllers/cluster/plan/security.py decides on it, with everything else about the members."""
