"""The learners that are compared, each with the settings that validation chooses from."""

import itertools
from collections.abc import Sequence
from typing import Any

import jaxals
from experiments.transfer.families import Family
from jaxals.machine import Task
from jaxals.priors.interface import AnyPrior

Setting = dict[str, Any]
GAMMAS, EPOCHS = (0.03, 0.06, 0.12), 2


def _list_settings(**values: Sequence[Any]) -> list[Setting]:
    return [dict(zip(values, each, strict=True)) for each in itertools.product(*values.values())]


ADDRESS_METHODS = {
    "ALS": _list_settings(gamma=GAMMAS),
    "ALS with `share`": _list_settings(gamma=GAMMAS, share=(0.3, 1.0)),
    "address, fitted": _list_settings(fit=[True]),
}
CONTEXT_METHODS = {
    "context, Adapt": _list_settings(gamma=GAMMAS[:2], order=(1, 2, 4)),
    "context, fitted": _list_settings(fit=[True], order=(1, 2, 4)),
    "context with reuse": _list_settings(fit=[True], order=(1, 2, 4), reuse=[True]),
}


def train_prior(family: Family, tasks: Sequence[Task], setting: Setting) -> AnyPrior:
    """The learner searches each task under what it has learned so far."""
    options, prior = dict(setting), None
    if "order" in options:
        order, reuse = options.pop("order"), options.pop("reuse", False)
        prior = jaxals.ContextPrior.uniform(family.machine, order=order, reuse=reuse)
    options |= {"epochs": EPOCHS, "max_phase": family.max_phase}
    return jaxals.learn(family.machine, tasks, prior, **options).prior
