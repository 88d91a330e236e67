"""Updates that stay inside a known exponential family."""
