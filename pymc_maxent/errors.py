"""The ways an update can be refused. Each message names the constraint, the cause and a way out."""


class MaxEntError(Exception):
    """Base of every error that says why an update cannot be made or used."""


class InfeasibleError(MaxEntError):
    """No distribution on the prior's support meets the constraints."""


class NotNormalizableError(MaxEntError):
    """Some distributions meet the constraints, but no exponential tilt of the prior does."""


class ConvergenceError(MaxEntError):
    """The requested accuracy could not be reached, or could not be vouched for."""


# These two are raised while a graph compiles, and PyTensor's rewriter swallows
# every exception that is not an AssertionError.
class StaleUpdateError(MaxEntError, AssertionError):
    """Data that the multipliers were solved for have changed since."""


class ForwardSamplingError(MaxEntError, AssertionError):
    """A forward draw was requested that would ignore the update."""
