"""The policy of the SGD and Adam solvers: what to record after an epoch, and when to stop."""

from __future__ import annotations

import math
import warnings
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from sklearn.exceptions import ConvergenceWarning

from fastmlp.errors import DivergenceError
from fastmlp.network import Network
from fastmlp.sklearn.epochs import Epochs
from fastmlp.sklearn.errors import divergence
from fastmlp.sklearn.objective import Objective
from fastmlp.sklearn.schedule import Schedule, optimizer_of
from fastmlp.sklearn.validation import Validation

if TYPE_CHECKING:
    from fastmlp.sklearn.base import BaseMLP

AUTO_BATCH_SIZE = 200
RECORDS = (
    "loss_curve_",
    "best_loss_",
    "validation_scores_",
    "best_validation_score_",
    "_no_improvement_count",
    "_optimizer",
)


class Training:
    """One call of `fit`, or of `partial_fit` if `incremental`."""

    def __init__(
        self,
        estimator: BaseMLP,
        network: Network,
        objective: Objective,
        random: np.random.RandomState,
        incremental: bool,
    ) -> None:
        self._estimator, self._model, self._incremental = estimator, objective.model, incremental
        self._validation, rows = None, np.arange(len(objective.y))
        if estimator.early_stopping:
            self._validation = Validation(objective, estimator.validation_fraction, random)
            rows = self._validation.training_rows
        if estimator.dropout:  # otherwise nothing is drawn that scikit-learn would not draw
            self._model.seed = int(random.randint(2**32))
        self._samples, batch_size = len(rows), _batch_size(estimator.batch_size, len(rows))
        network.optimizer = optimizer = optimizer_of(estimator)
        shuffler = random if estimator.shuffle else None
        self._epochs = Epochs(objective, optimizer, rows, batch_size, shuffler)
        self._schedule = estimator._optimizer = self._resumed_schedule()
        self._best: NDArray[Any] | None = None
        self._start_records()

    def run(self) -> None:
        estimator = self._estimator
        estimator.n_iter_ = 0
        try:
            if not self._run_epochs() and not self._incremental:
                _warn(
                    f"Stochastic Optimizer: Maximum iterations ({estimator.max_iter}) reached "
                    "and the optimization hasn't converged yet.",
                    ConvergenceWarning,
                )
        except KeyboardInterrupt:
            _warn("Training interrupted by user.", UserWarning)
        except DivergenceError:
            if self._best is None:
                raise divergence() from None
            self._record_loss(math.nan)
            estimator.validation_scores_.append(math.nan)
            _warn(
                f"Training diverged in iteration {estimator.n_iter_}, so it ends with the weights "
                "that scored best. Scale X and y, or lower learning_rate_init.",
                ConvergenceWarning,
            )
        finally:
            self._schedule.step = self._model.engine.step
            if self._best is not None:
                self._model.write(self._best)

    def _run_epochs(self) -> bool:
        """Returns whether training converged."""
        estimator, schedule = self._estimator, self._schedule
        limit = 1 if self._incremental else estimator.max_iter
        while estimator.n_iter_ < limit:
            # No plateau can be declared before the last of these, so planning them is exact.
            sure = max(estimator.n_iter_no_change + 1 - estimator._no_improvement_count, 1)
            count = int(min(sure, limit - estimator.n_iter_, self._epochs.most_at_once))
            rates = schedule.rates(estimator, count, self._samples)
            for loss, next_rate in zip(self._epochs.run(rates[:-1]), rates[1:], strict=True):
                self._end_epoch(loss)
                schedule.learning_rate = next_rate
            if estimator._no_improvement_count > estimator.n_iter_no_change:
                stop, action = schedule.on_plateau(estimator)
                if estimator.verbose:
                    watched = "Validation score" if self._validation else "Training loss"
                    print(
                        f"{watched} did not improve more than tol={estimator.tol:f} "
                        f"for {estimator.n_iter_no_change} consecutive epochs. {action}"
                    )
                if stop:
                    return True
                estimator._no_improvement_count = 0
        return False

    def _end_epoch(self, loss: float) -> None:
        estimator = self._estimator
        score = self._validation.score() if self._validation else 0.0
        if math.isnan(score) or not math.isfinite(loss):
            raise divergence()
        self._record_loss(loss)
        if self._validation:
            estimator.validation_scores_.append(score)
            if estimator.verbose:
                print(f"Validation score: {score:f}")
            stalled = score < estimator.best_validation_score_ + estimator.tol
            if score > estimator.best_validation_score_:
                estimator.best_validation_score_, self._best = score, self._model.read()
        else:
            stalled = loss > estimator.best_loss_ - estimator.tol
            estimator.best_loss_ = min(loss, estimator.best_loss_)
        estimator._no_improvement_count = estimator._no_improvement_count + 1 if stalled else 0

    def _record_loss(self, loss: float) -> None:
        estimator = self._estimator
        estimator.n_iter_ += 1
        estimator.t_ += self._samples
        estimator.loss_ = loss
        estimator.loss_curve_.append(loss)
        if estimator.verbose:
            print(f"Iteration {estimator.n_iter_}, loss = {loss:.8f}")

    def _resumed_schedule(self) -> Schedule:
        """Only `partial_fit` resumes the optimizer, and only if nothing else has taken steps."""
        solver, rate = self._estimator.solver, float(self._estimator.learning_rate_init)
        step = self._model.engine.step
        last: Schedule | None = getattr(self._estimator, "_optimizer", None)
        if self._incremental and last is not None and (last.solver, last.step) == (solver, step):
            last.follow(rate)
            return last
        self._model.reset_moments()
        return Schedule(solver, rate, rate, step)

    def _start_records(self) -> None:
        """Make those that are missing: a warm start may follow another solver or stopping rule."""
        state = self._estimator.__dict__
        empty = {"t_": 0, "loss_curve_": [], "_no_improvement_count": 0}
        if self._validation:
            empty |= {"validation_scores_": [], "best_validation_score_": -math.inf}
        else:
            empty |= {"best_loss_": math.inf}
        for name in ("t_", *RECORDS):
            if state.get(name) is None:
                state[name] = empty.get(name)


def _batch_size(wanted: int | str, samples: int) -> int:
    if isinstance(wanted, str):
        return min(AUTO_BATCH_SIZE, samples)
    if wanted > samples:
        message = f"Got `batch_size` {wanted}, larger than sample size {samples}, so it is clipped."
        warnings.warn(message, UserWarning, stacklevel=5)
    return min(int(wanted), samples)


def _warn(message: str, category: type[Warning]) -> None:
    warnings.warn(message, category, stacklevel=5)  # the caller of fit or partial_fit
