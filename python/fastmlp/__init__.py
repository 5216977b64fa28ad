"""Fast multi-layer perceptrons on hand-written CUDA and OpenMP kernels."""

from fastmlp import kernels
from fastmlp.backends import devices, show_config
from fastmlp.errors import DivergenceError
from fastmlp.history import History
from fastmlp.manual import Cache, Gradients
from fastmlp.network import Network
from fastmlp.optimizers import SGD, Adam, AdamW
from fastmlp.schedules import Cosine, Warmup

__version__ = "0.1.0"

__all__ = [
    "SGD",
    "Adam",
    "AdamW",
    "Cache",
    "Cosine",
    "DivergenceError",
    "Gradients",
    "History",
    "Network",
    "Warmup",
    "devices",
    "kernels",
    "show_config",
]
