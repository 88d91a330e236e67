"""Exact updates of one scalar variable, by adaptive quadrature or summation."""
