"""Move weights from a torch.nn.Sequential to a Network, and back.

`Linear.weight` has the shape of W[l], and `Linear.bias` is b[l] flattened.
"""

import fastmlp
import numpy as np
import torch
from torch import nn


def linear_layers(model):
    """Each Linear, with its layer's number l."""
    return enumerate((module for module in model if isinstance(module, nn.Linear)), 1)


def copy_from_torch(model, net):
    for l, linear in linear_layers(model):
        net.W[l] = linear.weight
        net.b[l] = linear.bias[:, None]


def copy_to_torch(net, model):
    for l, linear in linear_layers(model):
        weights = {"weight": torch.tensor(net.W[l]), "bias": torch.tensor(net.b[l][:, 0])}
        linear.load_state_dict(weights)


def largest_difference(net, model, X):
    with torch.no_grad():
        return np.abs(model(X).softmax(dim=1).numpy() - net.predict(X)).max()


def main():
    torch.manual_seed(0)
    X = torch.randn(256, 8)
    y = X[:, :3].argmax(dim=1)
    model = nn.Sequential(
        nn.Linear(8, 32), nn.GELU(), nn.Linear(32, 16), nn.Tanh(), nn.Linear(16, 3)
    )
    net = fastmlp.Network([8, 32, 16, 3], ["gelu", "tanh"], "softmax")

    copy_from_torch(model, net)
    imported = largest_difference(net, model, X)
    net.fit(X, y, epochs=20, batch_size=32)
    copy_to_torch(net, model)
    exported = largest_difference(net, model, X)

    print(f"from PyTorch, predictions differ by {imported:.1e}")
    print(f"trained and moved back, they differ by {exported:.1e}")
    return imported, exported


if __name__ == "__main__":
    main()
