"""Tests of draws against a solution."""
