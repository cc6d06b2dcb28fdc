"""Who gets in: certificates, root's login, and the listed users."""
