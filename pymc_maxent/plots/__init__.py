"""Figures in the conventions of arviz-plots, which is imported only when one is drawn."""
