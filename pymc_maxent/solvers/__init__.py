"""The dual problem and its minimisation. Nothing here imports PyMC."""
