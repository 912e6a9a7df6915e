"""The progress of mining."""

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from jaxals.figures import BLUE, canvas
from jaxals.learning.mining import Mining


def mining(run: Mining) -> Figure:
    """Plot the solved tasks against time, with a point at the end of each round.

    Args:
        run: The result of `mine`.

    Returns:
        The figure.
    """
    figure, axes = canvas()
    counts = [each.solved_count for each in run.history]
    axes.plot([each.seconds for each in run.history], counts, color=BLUE, marker=".")
    axes.set(xlabel="seconds", ylabel="tasks solved", xlim=(0, None), ylim=(0, None))
    axes.yaxis.set_major_locator(MaxNLocator(integer=True))
    return figure
