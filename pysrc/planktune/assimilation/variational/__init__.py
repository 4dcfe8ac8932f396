"""Weak-constraint 4D-Var."""
