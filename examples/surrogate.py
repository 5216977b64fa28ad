"""Learn a simulator, then find the inputs behind a measurement, by SciPy and `jacobian`."""

import fastmlp
import numpy as np
from scipy.optimize import least_squares

TIMES = np.linspace(0, 2, 16)
LOW, HIGH = np.array([50, 0.2, 2]), np.array([150, 1.5, 5])


def simulate(parameters):
    """A damped spring's positions, (m, 16), from its amplitude, damping and frequency, (m, 3)."""
    amplitude, damping, frequency = parameters.T[:, :, None]
    return amplitude * np.exp(-damping * TIMES) * np.cos(frequency * TIMES)


def main():
    parameters = np.random.default_rng(0).uniform(LOW, HIGH, (4096, 3))
    # float64 keeps rounding far below the solver's tolerances.
    net = fastmlp.Network(
        [3, 48, 48, 16],
        "silu",
        optimizer=fastmlp.Adam(lr=fastmlp.Cosine(1e-2, steps=60 * 64)),
        standardize=True,
        dtype="float64",
    )
    net.fit(parameters, simulate(parameters), epochs=60, batch_size=64)

    truth = np.array([120, 0.7, 4.2])
    measured = simulate(truth[None])[0]
    solution = least_squares(
        lambda x: net.predict(x) - measured, (LOW + HIGH) / 2, net.jacobian, bounds=(LOW, HIGH)
    )
    print(
        f"found {solution.x.round(3).tolist()} for {truth.tolist()}, with {solution.njev} Jacobians"
    )
    return solution.x, truth


if __name__ == "__main__":
    main()
