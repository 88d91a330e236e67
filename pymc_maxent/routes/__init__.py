"""The ways to find λ for a measure and a statement."""
