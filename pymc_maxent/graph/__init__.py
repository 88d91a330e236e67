"""What is known about PyTensor graphs, and running them on many rows."""
