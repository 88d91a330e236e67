"""What a solve returns: the solution, its errors, its fingerprint and its storage."""
