"""Sampling a density that jumps, as every constraint on a probability makes it do."""

from pymc_maxent.jumps.elementwise import jump_transform
from pymc_maxent.jumps.guided_sampling import sample_with_jumps
from pymc_maxent.jumps.soften import fit_to_data, soften_jumps

__all__ = ["fit_to_data", "jump_transform", "sample_with_jumps", "soften_jumps"]
