"""Everything else: one loop over forward draws, and then rounds of Markov chains."""
