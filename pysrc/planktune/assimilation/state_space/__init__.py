"""A problem as a state-space model: trajectories cut into intervals, the noise between them, and their observations."""
