"""Plots. Each function returns a matplotlib figure, and none changes pyplot's global state."""

from jaxals.figures import BLUE, GREEN, INK, ORANGE, canvas, png, save
from jaxals.learning.mining_plot import mining
from jaxals.learning.plot import learning
from jaxals.machines.ant.plot import trail
from jaxals.machines.controller.plot import state_graph
from jaxals.machines.maze.plot import maze
from jaxals.machines.turing.plot import space_time
from jaxals.priors.plot import prior

__all__ = [
    "learning", "maze", "mining", "prior", "space_time", "state_graph", "trail",
    "BLUE", "GREEN", "INK", "ORANGE", "canvas", "png", "save",
]  # fmt: skip
