"""Free parameters, error models and the cost."""

import lazy_loader

# The packages that users reach as `pt.errors` and so on.
__getattr__, __dir__, __all__ = lazy_loader.attach(__name__, ["errors", "lag", "priors", "vary"])
