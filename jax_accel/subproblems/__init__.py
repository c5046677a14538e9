"""Solvers for regularised Taylor subproblems and linear systems."""
