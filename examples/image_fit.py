"""A picture as a function of its coordinates, in a network of sines (SIREN). Needs scikit-image.

python examples/image_fit.py [PICTURE]
"""

import sys

import fastmlp
import matplotlib.pyplot as plt
import numpy as np
from skimage import data, transform

SIDE = 128


def main(picture="image_fit.png"):
    image = 2 * transform.resize(data.camera(), (SIDE, SIDE)) - 1
    axis = np.linspace(-1, 1, SIDE)
    coordinates = np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)

    net = fastmlp.Network([2, 64, 64, 64, 1], "sin", optimizer=fastmlp.Adam(lr=3e-3))
    net.fit(coordinates, image.ravel(), epochs=50, batch_size=256)

    fitted = net.predict(coordinates).reshape(SIDE, SIDE)
    psnr = 10 * np.log10(2**2 / np.mean((fitted - image) ** 2))  # the pixels span 2
    figure, axes = plt.subplots(1, 2, figsize=(8, 4.3), layout="constrained")
    for ax, pixels, title in zip(
        axes, (image, fitted), ("original", f"network, {psnr:.1f} dB"), strict=True
    ):
        ax.imshow(pixels, cmap="gray", vmin=-1, vmax=1)
        ax.set(title=title, xticks=[], yticks=[])
    figure.savefig(picture)
    plt.close(figure)
    print(f"PSNR {psnr:.1f} dB; drew {picture}")
    return psnr


if __name__ == "__main__":
    main(*sys.argv[1:])
