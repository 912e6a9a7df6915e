"""What is the same for both types of prior."""

from os import PathLike
from typing import Any

from jaxals.errors import InputError
from jaxals.machine import Machine, require_machine
from jaxals.priors.address import Prior, get_address_prior_for
from jaxals.priors.context import ContextPrior
from jaxals.priors.context_file import open_prior
from jaxals.priors.roles import list_role_names

AnyPrior = Prior | ContextPrior


def get_prior_for(machine: Machine, prior: AnyPrior | None) -> AnyPrior:
    """The caller's prior, which must fit the machine, or else the uniform one."""
    if not isinstance(prior, ContextPrior):
        return get_address_prior_for(machine, prior)
    get_address_prior_for(machine, prior.base)
    if prior.roles != list_role_names(machine):
        raise InputError("the prior is for other roles than this machine's: see its extend method")
    return prior


def decode_prior(stored: dict[str, Any], machine: Machine) -> AnyPrior:
    """The inverse of either type's `to_json`."""
    return (ContextPrior if "prior_type" in stored else Prior).from_json(stored, machine)


def load_prior(path: str | PathLike[str], machine: Machine) -> AnyPrior:
    """Read a saved prior of either type.

    Args:
        path: The file to read.
        machine: The machine whose language it is for.
    """
    require_machine(machine)
    with open_prior(path, machine.language) as stored:
        return decode_prior(stored, machine)
