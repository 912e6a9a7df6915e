"""Options that several commands share."""

import inspect
from collections.abc import Callable
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import jaxals
from jaxals.priors.context import ORDER


class PriorType(StrEnum):
    ADDRESS = "address"
    CONTEXT = "context"


MaxLength = Annotated[int, Option(help="The maximum number of cells in a program.")]
MaxPhase = Annotated[
    int | None, Option(help="Stop after this phase.", show_default="the machine's own")
]
MaxSteps = Annotated[int, Option(help="The maximum number of steps in one run.")]
PriorFile = Annotated[
    Path | None,
    Option(help="A saved prior.", show_default="uniform; learned for sequence, except in mine"),
]
PriorTypeOption = Annotated[
    PriorType | None,
    Option(
        help="Learn rows by address, or by context.", show_default="that of --prior, or address"
    ),
]
Order = Annotated[
    int | None, Option(help="The earlier tokens in a context.", show_default=str(ORDER))
]
Plot = Annotated[Path | None, Option(help="Write a picture: .png, .svg or .pdf.")]
Gamma = Annotated[float, Option(help="The learning rate, between 0 and 1.")]
Share = Annotated[
    float, Option(help="The fraction of each update applied to all addresses, 0 to 1.")
]
Seed = Annotated[int, Option(help="The same seed gives the same result.")]
Keep = Annotated[int, Option(help="List this many solutions.")]


def get_default(function: Callable[..., Any], parameter: str) -> Any:
    """The library's default for a parameter, so that the option has the same one."""
    return inspect.signature(function).parameters[parameter].default


RUN_MAX_STEPS: int = get_default(jaxals.evaluate, "max_steps")
