"""One variable with fixed parameters: closed forms, and quadrature."""
