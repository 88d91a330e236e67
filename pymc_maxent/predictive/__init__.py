"""Constraints on a future observation, turned into constraints on the parameters."""

from pymc_maxent.predictive.integrate import integrate_out
from pymc_maxent.predictive.marker import predictive

__all__ = ["integrate_out", "predictive"]
