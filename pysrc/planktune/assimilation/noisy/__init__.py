"""Fits to a cost that has Monte Carlo noise."""
