"""Deep Q-learning on a grid: one-sample `predict`, small `train_step`s and a target network."""

import time

import fastmlp
import numpy as np

SIDE, DISCOUNT, BATCH_SIZE = 5, 0.9, 32
MOVES = np.array([[0, 1], [1, 0], [0, -1], [-1, 0]])
CELLS = np.array([(row, column) for row in range(SIDE) for column in range(SIDE)])
GOAL = np.array([1, 3])


def move(cell, action):
    """The next cell, and whether it is the goal, which pays 1 and ends the episode."""
    cell = np.clip(cell + MOVES[action], 0, SIDE - 1)
    return cell, (cell == GOAL).all()


def train(steps):
    random = np.random.default_rng(0)
    net = fastmlp.Network([2, 64, 64, 4], loss="huber", standardize=True, device="cpu")
    net.fit(CELLS, np.zeros((len(CELLS), 4)), epochs=0)  # only learns the scaling
    memory = np.zeros((steps, 6), int)  # cell, action, next cell, arrived
    arrived = True
    for step in range(steps):
        if step % 100 == 0:
            target = net.copy()
        if arrived:
            cell = random.choice(CELLS)
        action = random.integers(4) if random.random() < 0.5 else net.predict(cell).argmax()
        next_cell, arrived = move(cell, action)
        memory[step], cell = (*cell, action, *next_cell, arrived), next_cell

        batch = memory[random.integers(step + 1, size=BATCH_SIZE)]
        cells, actions, next_cells, ends = batch[:, :2], batch[:, 2], batch[:, 3:5], batch[:, 5]
        Q = net.predict(cells)  # the actions not taken keep their values, and so give no gradient
        future = DISCOUNT * target.predict(next_cells).max(axis=1)
        Q[range(BATCH_SIZE), actions] = np.where(ends, 1, future)
        net.train_step(cells, Q)
    return net


def main(steps=5000):
    started = time.perf_counter()
    net = train(steps)
    seconds = time.perf_counter() - started

    def distance(cell):
        return np.abs(cell - GOAL).sum()

    starts = [cell for cell in CELLS if distance(cell)]
    right = sum(distance(move(c, net.predict(c).argmax())[0]) < distance(c) for c in starts)
    print(f"{steps:,} steps in {seconds:.2f} s; a shortest way from {right} of {len(starts)} cells")
    return right / len(starts)


if __name__ == "__main__":
    main()
