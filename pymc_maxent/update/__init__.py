"""The model transform, and the graph edits and guards behind it."""

from pymc_maxent.update import log_prior  # noqa: F401 (it takes effect on import)
