"""Root's login: a loop that follows a new password in its Secret."""
