"""The planar "flower" exercise of deep learning courses, with one sample per column.

    python examples/course_exercise.py [PICTURE]

docs/notation.md takes the same network through a step by hand.
"""

import sys

import fastmlp
import matplotlib.pyplot as plt
import numpy as np


def flower():
    """X, (2, 400), and Y, (1, 400): two classes on alternate petals."""
    random, points = np.random.RandomState(1), []
    for j in (0, 1):
        t = np.linspace(3.12 * j, 3.12 * (j + 1), 200) + 0.2 * random.randn(200)
        r = 4 * np.sin(4 * t) + 0.2 * random.randn(200)
        points.append([r * np.sin(t), r * np.cos(t)])
    return np.hstack(points), np.repeat([[0, 1]], 200, axis=1)


def draw(net, X, Y, picture):
    x1, x2 = np.meshgrid(np.linspace(-5, 5, 400), np.linspace(-5, 5, 400))
    A2 = net.predict(np.stack([x1.ravel(), x2.ravel()])).reshape(x1.shape)
    figure, ax = plt.subplots(figsize=(5, 5), layout="constrained")
    ax.contourf(x1, x2, A2, levels=[0, 0.5, 1], colors=["tab:orange", "tab:blue"], alpha=0.2)
    ax.contour(x1, x2, A2, levels=[0.5], colors="black", linewidths=1)
    for j, colour in enumerate(["tab:orange", "tab:blue"]):
        ax.scatter(*X[:, Y[0] == j], s=12, color=colour, label=f"class {j}")
    ax.set(xlabel="$x_1$", ylabel="$x_2$", aspect="equal", title="Decision boundary of 2-4-1")
    ax.legend(loc="upper left")
    figure.savefig(picture)
    plt.close(figure)


def main(picture="decision_boundary.png"):
    X, Y = flower()
    net = fastmlp.Network(
        [2, 4, 1], "tanh", "sigmoid", optimizer=fastmlp.SGD(1.2), samples="columns"
    )
    random = np.random.RandomState(2)
    net.W[1] = 0.01 * random.randn(4, 2)
    net.W[2] = 0.01 * random.randn(1, 4)

    history = net.fit(X, Y, epochs=10_000, batch_size=None)
    for update in (0, 1000, 2000, 5000):
        print(f"loss before update {update}: {history.loss[update]:.6f}")
    print(f"accuracy {np.mean((net.predict(X) > 0.5) == Y):.1%}")
    draw(net, X, Y, picture)
    print(f"drew {picture}")
    return history


if __name__ == "__main__":
    main(*sys.argv[1:])
