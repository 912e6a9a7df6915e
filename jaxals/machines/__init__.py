"""The built-in machines and their tasks. All run on the public protocol."""

# Each module is imported when one of its names is first used.
__lazy_modules__ = [
    "jaxals.machines.ant.census", "jaxals.machines.ant.io", "jaxals.machines.ant.machine",
    "jaxals.machines.controller.environment", "jaxals.machines.controller.machine",
    "jaxals.machines.controller_file", "jaxals.machines.examples.io",
    "jaxals.machines.examples.machine", "jaxals.machines.maze.io", "jaxals.machines.maze.machine",
    "jaxals.machines.sequence.io", "jaxals.machines.sequence.machine",
    "jaxals.machines.sequence.prior", "jaxals.machines.sequence.table", "jaxals.machines.sygus.io",
    "jaxals.machines.turing.census", "jaxals.machines.turing.distribution",
    "jaxals.machines.turing.long_run", "jaxals.machines.turing.machine",
    "jaxals.machines.weights.machine", "jaxals.machines.weights_task", "jaxals.machines.world",
]  # fmt: skip

from jaxals.machines.ant.census import count_trees
from jaxals.machines.ant.io import Trail
from jaxals.machines.ant.machine import AntMachine
from jaxals.machines.controller.environment import EnvironmentMachine
from jaxals.machines.controller.machine import ControllerMachine
from jaxals.machines.controller_file import maze_world, read_woods
from jaxals.machines.examples.io import Examples
from jaxals.machines.examples.machine import ExamplesMachine
from jaxals.machines.maze.io import Maze
from jaxals.machines.maze.machine import MazeMachine
from jaxals.machines.sequence.io import IntegerSequence
from jaxals.machines.sequence.machine import SequenceMachine
from jaxals.machines.sequence.prior import load_sequence_prior
from jaxals.machines.sequence.table import SequenceTable
from jaxals.machines.sygus.io import Sygus
from jaxals.machines.turing.census import halting_census
from jaxals.machines.turing.distribution import OutputDistribution, save_distribution
from jaxals.machines.turing.long_run import TuringRun, run_turing
from jaxals.machines.turing.machine import TuringMachine
from jaxals.machines.weights.machine import WeightsMachine
from jaxals.machines.weights_task import WeightsTask
from jaxals.machines.world import World

__all__ = [
    "AntMachine", "Trail", "count_trees",
    "ControllerMachine", "EnvironmentMachine", "World", "maze_world", "read_woods",
    "Examples", "ExamplesMachine",
    "Maze", "MazeMachine",
    "IntegerSequence", "SequenceMachine", "SequenceTable", "load_sequence_prior",
    "Sygus",
    "OutputDistribution", "TuringMachine", "TuringRun", "halting_census", "run_turing",
    "save_distribution",
    "WeightsMachine", "WeightsTask",
]  # fmt: skip
