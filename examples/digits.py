"""Recognise scikit-learn's 8 x 8 handwritten digits. Nothing is downloaded."""

import time

import fastmlp
import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split


def main():
    X, y = load_digits(return_X_y=True)
    X, X_test, y, y_test = train_test_split(X / 16, y, stratify=y, random_state=0)

    net = fastmlp.Network([64, 128, 10], output="softmax", optimizer=fastmlp.Adam(lr=3e-3))
    started = time.perf_counter()
    history = net.fit(X, y, epochs=50, batch_size=32)
    seconds = time.perf_counter() - started

    accuracy = np.mean(net.predict(X_test).argmax(axis=1) == y_test)
    print(net)
    print(f"trained for {len(history.loss)} epochs on {len(X):,} images in {seconds:.3f} s")
    print(f"accuracy {accuracy:.1%} on {len(X_test)} images that it has not seen")
    return accuracy


if __name__ == "__main__":
    main()
