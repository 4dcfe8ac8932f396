"""The data's share of the cost: terms, which are error models bound to observations, and their sum."""
