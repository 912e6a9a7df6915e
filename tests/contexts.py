"""Random context priors, and a small task for each built-in machine."""

from dataclasses import replace

import numpy as np

import jaxals
from jaxals import machines
from jaxals.machines.controller_file import parse_woods
from jaxals.priors.address import sum_factors
from jaxals.priors.automaton import merge_contexts


def create_random_prior(machine, seed, derivations=(), context_count=60, **settings):
    """Arbitrary contexts, some of them from `derivations`, whose suffixes need not be contexts."""
    random = np.random.default_rng(seed)
    prior = jaxals.ContextPrior.uniform(machine, order=3, **settings).fit(derivations)
    token_count = machine.language.tokens
    tokens = random.choice([*prior.contexts[:, 1:].ravel(), *range(token_count + 1)], 6)
    contexts = random.choice(abs(tokens), (context_count, 4)).astype(np.int32)
    contexts[:, 0] = random.integers(len(prior.roles), size=context_count)
    contexts[np.arange(4)[None] > random.integers(4, size=(context_count, 1))] = -1
    contexts, _ = merge_contexts(prior.contexts, contexts, prior.capacity)
    weights = random.gamma(0.5, size=(len(contexts), prior.weights.shape[1])) + 1e-9
    weights *= random.uniform(0, 0.5, (len(contexts), 1)) / sum_factors(prior.language, weights)
    weights[: len(prior.weights)] += prior.weights / 2
    return replace(prior, contexts=contexts, weights=weights.astype(np.float32))


def create_case(name):
    """A machine, and a task with several solutions that are short."""
    if name == "maze":
        return machines.MazeMachine(5), machines.Maze.example("seven-goals").task(3)
    if name == "turing":
        machine = machines.TuringMachine(3)
        return machine, machine.task("11")
    if name == "ant":
        food = np.zeros((4, 5), bool)
        food[0, 1:3] = food[1, 2] = True
        return machines.AntMachine(7), machines.Trail(food).task()
    if name == "controller":
        world = parse_woods("OOOOOO\nO*F**O\nOOOOOO")
        machine = machines.ControllerMachine.of([world], 2)
        return machine, machine.task(world)
    if name == "examples":
        rows = [(x, x & x - 1) for x in (12, 7, 40)]
        return machines.ExamplesMachine(3), machines.Examples.of(rows).task()
    return machines.WeightsMachine(), machines.WeightsTask.named("counting")
