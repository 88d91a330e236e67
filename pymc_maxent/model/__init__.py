"""A PyMC model as a measure to tilt, and as one flat density."""
