"""Replacements for scikit-learn's `MLPClassifier` and `MLPRegressor`."""

from fastmlp.extras import import_extra

import_extra("sklearn", "sklearn")

from fastmlp.sklearn.classifier import MLPClassifier  # noqa: E402
from fastmlp.sklearn.regressor import MLPRegressor  # noqa: E402

__all__ = ["MLPClassifier", "MLPRegressor"]
