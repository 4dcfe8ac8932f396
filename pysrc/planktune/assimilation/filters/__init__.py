"""Kalman and particle filters, their smoothers, and their likelihood."""
