import pymc as pm


def sample_with_jumps(model, tilt_name, draws, **kwargs):
    with model:
        return pm.sample(draws, **kwargs)
