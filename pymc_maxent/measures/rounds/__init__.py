"""Damped rounds of Markov chains, for targets that forward draws do not reach."""
