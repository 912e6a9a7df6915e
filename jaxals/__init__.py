"""Levin search and adaptive Levin search on accelerators."""

# Each module is imported when one of its names is first used.
__lazy_modules__ = [
    "jaxals.bits", "jaxals.operators",
    "jaxals.engine.evaluation", "jaxals.engine.tracing", "jaxals.errors", "jaxals.grammar",
    "jaxals.grammar.enumeration", "jaxals.language", "jaxals.learning.adapt", "jaxals.learning.als",
    "jaxals.learning.hill_climb", "jaxals.learning.improve", "jaxals.learning.mining",
    "jaxals.machine", "jaxals.machines.all_of", "jaxals.machines.conformance",
    "jaxals.output_machine", "jaxals.priors.address", "jaxals.priors.context",
    "jaxals.priors.derivation", "jaxals.priors.interface", "jaxals.runtime.driver",
    "jaxals.solvers.census", "jaxals.solvers.multi_task", "jaxals.solvers.result",
    "jaxals.solvers.sampling", "jaxals.solvers.search", "jaxals.xla",
]  # fmt: skip

import jaxals.bits
import jaxals.operators  # noqa: F401
from jaxals.engine.evaluation import Outcomes, evaluate
from jaxals.engine.tracing import code_length, trace, trace_derivation
from jaxals.errors import InputError, MachineError
from jaxals.grammar import Constant, Grammar, Operator, Partial
from jaxals.grammar.enumeration import all_programs
from jaxals.language import OPEN, Argument, Language
from jaxals.learning.adapt import adapt
from jaxals.learning.als import Learning, learn, learn_many, per_step
from jaxals.learning.hill_climb import hill_climb
from jaxals.learning.improve import Improvement, improve
from jaxals.learning.mining import Mining, MiningRound, mine
from jaxals.machine import FAILED, RUNNING, SOLVED, Machine, Status, Undecided
from jaxals.machines.all_of import AllOf
from jaxals.machines.conformance import check_machine
from jaxals.output_machine import ExpectedOutputs, OutputMachine
from jaxals.priors.address import Prior
from jaxals.priors.context import ContextPrior, Fragment
from jaxals.priors.derivation import Derivation
from jaxals.priors.interface import load_prior
from jaxals.runtime.driver import CheckpointError, Interrupted, Progress, RunOptions
from jaxals.solvers.census import Census, census
from jaxals.solvers.multi_task import search_multi_task
from jaxals.solvers.result import Result, Solution
from jaxals.solvers.sampling import Sampling, sample
from jaxals.solvers.search import search, search_many
from jaxals.xla import SpeedWarning

__version__ = "0.4.0"

__all__ = [
    # Describing a language
    "AllOf", "Argument", "Language", "Machine", "check_machine",
    "FAILED", "OPEN", "RUNNING", "SOLVED", "Status", "Undecided",
    "Constant", "Grammar", "Operator", "Partial",
    # Running programs
    "Outcomes", "all_programs", "code_length", "evaluate", "trace",
    # Priors
    "ContextPrior", "Derivation", "Fragment", "Prior", "load_prior", "trace_derivation",
    # Searching
    "Census", "Result", "Sampling", "Solution", "census", "sample", "search",
    "search_many",
    # Learning
    "Improvement", "Learning", "adapt", "hill_climb", "improve", "learn", "learn_many", "per_step",
    # Many tasks at once
    "ExpectedOutputs", "Mining", "MiningRound", "OutputMachine", "mine", "search_multi_task",
    # Long runs and errors
    "CheckpointError", "InputError", "Interrupted", "MachineError", "Progress", "RunOptions",
    "SpeedWarning",
]  # fmt: skip
