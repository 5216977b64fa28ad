"""Search for an MLP's settings on a Dask cluster, through joblib.

    python examples/dask_grid_search.py [--scheduler ADDRESS]

Without an address it starts two workers on this machine. Every worker needs fastmlp[sklearn].
"""

import argparse

import joblib
from dask.distributed import Client
from fastmlp.sklearn import MLPClassifier
from sklearn.datasets import load_digits
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

GRID = {
    "mlp__hidden_layer_sizes": [(32,), (64, 64)],
    "mlp__activation": ["relu", "gelu"],
    "mlp__dropout": [0.0, 0.2],
}


def local_cluster():
    """Dask sets OMP_NUM_THREADS=1 in its workers, so each fit takes one core."""
    return Client(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},  # any free port for its status API
    )


def search_on(client):
    X, y = load_digits(return_X_y=True)
    mlp = MLPClassifier(learning_rate_init=0.01, early_stopping=True, random_state=0)
    search = GridSearchCV(Pipeline([("scale", StandardScaler()), ("mlp", mlp)]), GRID, n_jobs=-1)
    with joblib.parallel_config(backend="dask", client=client):
        return search.fit(X, y)


def main():
    parser = argparse.ArgumentParser(description="Grid search on a Dask cluster.")
    parser.add_argument("--scheduler", metavar="ADDRESS", help="of a cluster that is running")
    address = parser.parse_args().scheduler
    with Client(address) if address else local_cluster() as client:
        search = search_on(client)
    print(f"accuracy {search.best_score_:.1%} with {search.best_params_}")


if __name__ == "__main__":
    main()
