"""Update draws that already exist, by giving them weights."""

from pymc_maxent.reweighting.entry import reweight
from pymc_maxent.reweighting.result import Reweighting

__all__ = ["Reweighting", "reweight"]
