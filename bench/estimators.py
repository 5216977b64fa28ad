"""fastmlp.sklearn against scikit-learn's MLP: fit, predict and partial_fit.

Both get the same arguments and data. scikit-learn is timed with one BLAS thread and with all of
them, and the faster counts. Rows on Fashion-MNIST need --fashion-mnist FOLDER.
"""

import sys
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import fastmlp.sklearn
import harness
import numpy as np
import scipy.sparse
import sklearn.neural_network
from harness import OURS, at_least, ratio
from sklearn import datasets
from sklearn.base import clone, is_classifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.preprocessing import scale
from threadpoolctl import ThreadpoolController

PEER = "scikit-learn"
MEAN_TARGET, LEAST_TARGET, CALL_TARGET = 5, 2, 1
CHECKED_ITERATIONS = 2
AGREEMENT = {"float64": 1e-8, "float32": 1e-3}
BLAS = ThreadpoolController().select(user_api="blas")


@dataclass
class Case:
    name: str
    X: Any
    y: np.ndarray
    options: dict[str, Any] = field(default_factory=dict)
    calls: bool = False  # also time predict and partial_fit

    def estimators(self, **changes: Any) -> tuple[Any, Any]:
        """Ours and the peer's."""
        kind = "MLPRegressor" if self.y.dtype.kind == "f" else "MLPClassifier"
        options = self.options | {"random_state": 0} | changes
        ours = getattr(fastmlp.sklearn, kind)(device="cpu", **options)
        return ours, getattr(sklearn.neural_network, kind)(**options)


def cases(fashion_mnist: Path | None) -> Iterator[Case]:
    def scaled(load: Callable[..., Any]) -> tuple[np.ndarray, np.ndarray]:
        X, y = load(return_X_y=True)
        return scale(X), scale(y) if y.dtype.kind == "f" else y

    iris, digits = scaled(datasets.load_iris), scaled(datasets.load_digits)
    yield Case("iris", *iris, calls=True)
    yield Case("iris, lbfgs", *iris, {"solver": "lbfgs"})
    yield Case("diabetes", *scaled(datasets.load_diabetes), calls=True)
    cancer = scaled(datasets.load_breast_cancer)
    yield Case("breast cancer, early stopping", *cancer, {"early_stopping": True})
    yield Case("digits", *digits, calls=True)
    yield Case("digits, sgd", *digits, {"solver": "sgd", "batch_size": 32, "max_iter": 20})
    yield Case("digits, lbfgs", *digits, {"solver": "lbfgs"})
    friedman = datasets.make_friedman1(20_000, random_state=0)
    yield Case("Friedman, 64-64", *friedman, {"hidden_layer_sizes": (64, 64), "max_iter": 10})
    words = scipy.sparse.random(4000, 5000, 0.01, "csr", random_state=0)
    yield Case("sparse, 1% of 5,000", words, np.arange(4000) % 4, {"max_iter": 3}, calls=True)
    if fashion_mnist:
        sys.path.append(str(Path(__file__).parents[1] / "examples"))
        from fashion_mnist import load

        images = load(fashion_mnist, "train")
        yield Case("Fashion-MNIST", *images, {"max_iter": 5}, calls=True)
        deeper = {"hidden_layer_sizes": (256, 128), "max_iter": 2}
        yield Case("Fashion-MNIST, 256-128", *images, deeper)


def outputs(estimator: Any, X: Any) -> np.ndarray:
    return estimator.predict_proba(X) if is_classifier(estimator) else estimator.predict(X)


def checked_pair(case: Case, X: Any) -> tuple[Any, Any]:
    """Both estimators after a short fit, in which rounding has had no time to grow."""
    ours, theirs = (each.fit(X, case.y) for each in case.estimators(max_iter=CHECKED_ITERATIONS))
    tolerance = AGREEMENT[X.dtype.name]
    harness.require_close(f"the loss on {case.name}", ours.loss_, theirs.loss_, 10 * tolerance)
    if X.dtype == np.float64:
        pair = outputs(ours, X[:1000]), outputs(theirs, X[:1000])
        harness.require_close(f"the outputs on {case.name}", *pair, tolerance)
    return ours, theirs


def race(
    ours: harness.Work, theirs: harness.Work, options: Any, warm_up: bool = True
) -> dict[str, float]:
    """Both on all threads, and then the peer on one. The limit is set outside the timing."""
    turns = partial(harness.race, rounds=options.rounds, seconds=options.seconds, warm_up=warm_up)
    times = turns({OURS: ours, f"{PEER}: all threads": theirs})
    with BLAS.limit(limits=1):
        times |= turns({f"{PEER}: one thread": theirs})
    return harness.fastest_variants(times)


def time_fit(case: Case, X: Any, options: Any) -> float:
    checked_pair(case, X)
    ours, theirs = case.estimators()
    fits = (partial(each.fit, X, case.y) for each in (ours, theirs))
    times = race(*fits, options, warm_up=len(case.y) < 1000)  # the check warmed the long ones
    gain = harness.speedup(times)
    harness.row(
        *(case.name, X.dtype.name, f"{ours.n_iter_}, {theirs.n_iter_}"),
        *(1e3 * times[OURS], 1e3 * times[PEER], ratio(gain), at_least(gain, LEAST_TARGET)),
    )
    return gain


def time_calls(case: Case, X: Any, options: Any) -> None:
    ours, theirs = checked_pair(case, X)
    tolerance, y = AGREEMENT[X.dtype.name], case.y
    learner = clone(ours).fit(X, y)  # its coefs_ stay untouched, as a streaming model's would
    ours.coefs_, ours.intercepts_ = theirs.coefs_, theirs.intercepts_
    harness.require_close(case.name, outputs(ours, X), outputs(theirs, X), tolerance)
    works = {
        "predict, 1 row": (learner, "predict", X[:1]),
        "predict, 1 row, `coefs_` in use": (ours, "predict", X[:1]),
        f"predict, {len(y):,} rows": (learner, "predict", X),
        "partial_fit, 32 rows": (learner, "partial_fit", X[:32], y[:32]),
    }
    for name, (estimator, method, *data) in works.items():
        pair = (partial(getattr(each, method), *data) for each in (estimator, theirs))
        times = race(*pair, options)
        gain = harness.speedup(times)
        harness.row(
            *(case.name, X.dtype.name, name, 1e6 * times[OURS], 1e6 * times[PEER]),
            *(ratio(gain), at_least(gain, CALL_TARGET)),
        )


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--fashion-mnist", type=Path, metavar="FOLDER", help="its four .gz files")
    parser.add_argument("--only", choices=("fit", "calls"), help="one of the two tables")
    parser.set_defaults(rounds=3, seconds=0.02)
    options = parser.parse_args()
    warnings.simplefilter("ignore", ConvergenceWarning)
    chosen = [c for c in cases(options.fashion_mnist) if harness.chosen(c.name, options.rows)]
    runs = [(case, dtype) for case in chosen for dtype in AGREEMENT]
    print(harness.machine(PEER, "scipy"))

    if options.only != "calls":
        columns = "data", "dtype", "iterations of each", OURS, PEER, "speed-up", "target"
        harness.table("`fit`, in milliseconds", *columns)
        gains = [time_fit(case, case.X.astype(dtype), options) for case, dtype in runs]
        harness.summary(gains, MEAN_TARGET)
    if options.only != "fit":
        columns = "data", "dtype", "call", OURS, PEER, "speed-up", "target"
        harness.table("`predict` and `partial_fit`, in microseconds", *columns)
        for case, dtype in runs:
            if case.calls:
                time_calls(case, case.X.astype(dtype), options)


if __name__ == "__main__":
    main()
