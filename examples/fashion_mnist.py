"""Train 784-256-128-10 on Fashion-MNIST.

    python examples/fashion_mnist.py FOLDER

FOLDER holds the data set's four .gz files. Debian's dataset-fashion-mnist package installs them.
"""

import argparse
import gzip
import math
import time
from pathlib import Path

import fastmlp
import numpy as np

BATCH_SIZE = 128


def read_idx(path):
    """The array of bytes in a gzipped IDX file."""
    content = gzip.decompress(path.read_bytes())
    if content[:3] != b"\0\0\x08":
        raise ValueError(f"{path} is not an IDX file of unsigned bytes")
    rank = content[3]
    shape = np.frombuffer(content, ">u4", rank, offset=4)
    return np.frombuffer(content, np.uint8, offset=4 + 4 * rank).reshape(shape)


def load(folder, part):
    """Of "train" or "t10k": the pixels, (m, 784) float32 in [0, 1], and the labels, (m,)."""
    images = read_idx(Path(folder, f"{part}-images-idx3-ubyte.gz"))
    labels = read_idx(Path(folder, f"{part}-labels-idx1-ubyte.gz"))
    return images.reshape(len(images), -1) / np.float32(255), labels.astype(np.int64)


def main(argv=None):
    parser = argparse.ArgumentParser(description="Train 784-256-128-10 on Fashion-MNIST.")
    parser.add_argument("folder", type=Path, help="holds the data set's four .gz files")
    parser.add_argument("--dtype", default="float32", choices=["float32", "float64", "bfloat16"])
    parser.add_argument("--device", default="auto")
    parser.add_argument("--epochs", type=int, default=10)
    args = parser.parse_args(argv)
    try:
        (X, y), (X_test, y_test) = load(args.folder, "train"), load(args.folder, "t10k")
    except (OSError, EOFError, ValueError) as error:
        parser.error(f"cannot read Fashion-MNIST from {args.folder}: {error}")

    # A falling rate gains two points of accuracy over a constant one, and varies less by seed.
    steps = args.epochs * math.ceil(len(X) / BATCH_SIZE)
    net = fastmlp.Network(
        [784, 256, 128, 10],
        output="softmax",
        optimizer=fastmlp.Adam(lr=fastmlp.Cosine(1e-3, steps)),
        dtype=args.dtype,
        device=args.device,
    )
    started = time.perf_counter()
    net.fit(X, y, epochs=args.epochs, batch_size=BATCH_SIZE)
    seconds = time.perf_counter() - started

    accuracy = np.mean(net.predict(X_test).argmax(axis=1) == y_test)
    print(net)
    print(f"test accuracy {accuracy:.2%} after {args.epochs} epochs in {seconds:.2f} s")
    return accuracy


if __name__ == "__main__":
    main()
