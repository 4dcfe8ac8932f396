"""Learning where a model's equations are wrong."""
