"""The whole of `Network.fit`, alone or among ranks: check, prepare, then train."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import asdict
from typing import Any

from fastmlp import distributed, training
from fastmlp.boundary import Boundary
from fastmlp.history import History
from fastmlp.optimizers import Optimizer
from fastmlp.preparation import Given, prepare
from fastmlp.ranks import MpiRanks, Ranks, ranks_of
from fastmlp.training import Options


def fit(
    boundary: Boundary,
    given: Given,
    options: Options,
    standardize: bool,
    optimizer: Callable[[], Optimizer],
    comm: Any,
) -> History:
    """Changes nothing until every rank's arguments have passed."""
    model = boundary.model
    with model.lock, ranks_of(comm) as ranks:
        options.check(given.validation is not None)
        if ranks.size > 1:
            ranks.require_same(_shared_settings(boundary, given, options, standardize, optimizer()))
        names = _feature_names(boundary, given.X, ranks)
        learn_scaling = ranks.first(standardize and model.scaling.X is None)
        data, held, scaling = prepare(boundary, given, learn_scaling, ranks)

        if scaling is not None:
            model.set_scaling(scaling)
        boundary.feature_names = names
        boundary.flat_output = ranks.first(data.y.ndim == 1 and not data.labels)
        if isinstance(ranks, MpiRanks):
            distributed.start_from_rank_zero(model, optimizer().rule.moments, ranks)
            steps: training.Steps = distributed.SharedSteps(boundary, data, options, ranks)
        else:
            steps = training.Steps(boundary, data, options, ranks)
        return training.train(steps, held, options, optimizer)


def _shared_settings(
    boundary: Boundary, given: Given, options: Options, standardize: bool, optimizer: Optimizer
) -> dict[str, object]:
    parts = given.validation
    return {
        **asdict(boundary.model.net),
        "dtype": boundary.model.precision,
        "standardize": standardize,
        "the optimizer": optimizer.rule,
        **{name: vars(options)[name] for name in ("epochs", "batch_size", "shuffle", "patience")},
        "whether there is a sample_weight": given.sample_weight is not None,
        "class_weight": given.class_weight,
        "validation": f"{len(parts)} arrays" if isinstance(parts, tuple | list) else parts,
    }


def _feature_names(boundary: Boundary, X: Any, ranks: Ranks) -> tuple[str, ...] | None:
    """Those that were fitted before, or else those of the first rank with a DataFrame."""
    mine = boundary.feature_names or boundary.names_of(X)
    names = next(filter(None, ranks.gather(mine)), None)
    boundary.check_names("X", mine, names)
    return names
