"""The prior that ships with the package."""

from importlib import resources

from jaxals.machines.sequence.machine import SequenceMachine
from jaxals.priors.context import ContextPrior


def load_sequence_prior(machine: SequenceMachine) -> ContextPrior:
    """The context prior that was learned from programs for sequences of the OEIS.

    Args:
        machine: The machine that it is for, with any `max_length`.
    """
    with resources.as_file(resources.files("jaxals") / "data" / "sequence-prior.json") as path:
        return ContextPrior.load(path, machine)
