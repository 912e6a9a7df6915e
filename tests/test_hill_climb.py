import itertools
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxals
from jaxals import RUNNING, SOLVED, InputError, Language, Machine, Prior
from jaxals.learning.hill_climb import hill_climb
from jaxals.learning.mutation import TokenTable, mutate_randomly, mutate_systematically
from jaxals.machines import Maze, MazeMachine
from jaxals.machines.ant.machine import AntMachine
from tests.reference import ant as reference
from tests.test_improve import SimulatedCrash
from tests.trails import HOOK, create_task, format_trail, generate_rows

ANT, ROWS = AntMachine(12), generate_rows(1, 14)


@dataclass(frozen=True)
class Lock(Machine):
    """One point for each digit that is right: too many for random sampling to match."""

    language = Language("lock", list("0123"), cells=20)

    def reset(self, code):
        return 0, 0

    def cell(self, state):
        return state[0]

    def step(self, state, token, code):
        right = state[1] + (token == code[state[0]]).astype(jnp.int32)
        return (state[0] + 1, right), jnp.where(right == 20, SOLVED, RUNNING), 1

    def reward(self, state, code):
        return state[1]


@pytest.mark.parametrize("mutation", ["random", "systematic"])
def test_it_climbs_where_chance_would_fail(mutation):
    code = np.random.default_rng(0).integers(4, size=20).astype(np.int32)
    best = hill_climb(Lock(), code, mutation=mutation, max_evaluations=100_000)
    assert best.reached and best.program.tolist() == code.tolist()


@pytest.mark.parametrize("seed", range(4))
def test_reward_never_falls_and_is_what_the_reference_earns(seed):
    best = hill_climb(
        ANT, create_task(ROWS), seed=seed, max_steps=25, patience=50, max_evaluations=5000
    )
    rewards = [milestone.reward for milestone in best.history]
    assert rewards == sorted(set(rewards)) and best.reward == rewards[-1]
    assert best.evaluations == 4992
    for milestone in best.history:
        program = {cell: token for cell, token in enumerate(milestone.tokens) if token >= 0}
        walk, missing = reference.run_partly(program, ROWS, 25, 12)
        assert not missing and walk.eaten == milestone.reward


def test_a_seed_fixes_the_run_and_a_checkpoint_resumes_it(tmp_path):
    def run_climb(**options):
        limits = {"max_steps": 25, "patience": 50, "max_evaluations": 5000}
        return hill_climb(ANT, create_task(ROWS), **limits, **options)

    def raise_crash(progress):
        if progress.programs >= whole.history[-2].evaluations + 64:
            raise SimulatedCrash

    whole, saving = run_climb(seed=1), {"checkpoint": tmp_path / "c.json", "checkpoint_interval": 0}
    assert run_climb(seed=1).history == whole.history != run_climb(seed=2).history
    with pytest.raises(SimulatedCrash):
        run_climb(seed=1, progress=raise_crash, **saving)
    with pytest.raises(InputError, match="another seed"):
        run_climb(seed=2, **saving)
    seen = []
    assert run_climb(seed=1, progress=seen.append, **saving).history == whole.history
    assert seen[0].programs > 64
    with jax.enable_x64():
        assert run_climb(seed=1).history == whole.history


def test_it_stops_at_the_target_and_at_the_time_limit():
    best = hill_climb(ANT, create_task(ROWS), max_steps=25, target=5)
    assert best.reached and best.reward >= 5 and best.evaluations == best.history[-1].evaluations
    assert hill_climb(ANT, create_task(ROWS), max_steps=25, time_limit=1e-6).evaluations == 64


def test_without_a_graded_reward_it_finds_a_legal_solution():
    machine, task = MazeMachine(), Maze.parse("#####\n#>..#\n###.#\n#G..#\n#####").task()
    best = hill_climb(machine, task, max_steps=100)
    assert best.reached and jaxals.evaluate(machine, task, machine.parse(best.text)).solved


@dataclass(frozen=True)
class Letters(Lock):
    language = Language("letters", list("abc"), cells=4)


def test_random_mutation_reaches_every_program_at_once():
    tokens, parent = TokenTable.create(Prior.uniform(Letters())), jnp.zeros(4, jnp.int32)

    def create_mutant(keys):
        return mutate_randomly(tokens, parent, jnp.int32(1), keys[0], keys[1])

    mutants = jax.jit(jax.vmap(create_mutant))(jax.random.split(jax.random.key(0), (10**5, 2)))
    assert len(np.unique(mutants, axis=0)) == 3**4


def test_systematic_mutation_lists_the_splices_in_order():
    parent, key = [0, 1, 2, 1], jax.random.key(3)
    tokens = TokenTable.create(Prior.uniform(Letters()))
    fresh_tokens = tokens.draw(key, jnp.array(parent), 0).tolist()
    words = (w for n in range(5) for w in itertools.product(range(3), repeat=n))
    expected = []
    for word, cut, start in itertools.product(words, range(4), range(3)):
        spliced = [*parent[:start], *word[::-1], *parent[start + cut :]]
        expected += [(spliced + fresh_tokens[len(spliced) :])[:4]] * bool(word or cut)
    numbers = jnp.arange(len(expected))
    listed = jax.jit(jax.vmap(mutate_systematically, (None, None, None, 0, None)))(
        tokens, jnp.array(parent), jnp.int32(3), numbers, key
    )
    assert listed.tolist() == expected and len(np.unique(listed, axis=0)) == 3**4


def test_new_tokens_follow_the_prior():
    tokens = TokenTable.create(Prior.from_rows(Letters(), {"instruction": [0.7, 0.1, 0.2]}))
    drawn = jax.jit(jax.vmap(lambda key: tokens.draw(key, jnp.zeros(4, int), 0)))(
        jax.random.split(jax.random.key(0), 5000)
    )
    np.testing.assert_allclose(np.bincount(drawn.ravel()) / 20_000, [0.7, 0.1, 0.2], atol=0.01)


@pytest.mark.parametrize(
    "bad",
    [{"climbers": 0}, {"mutants": 10**9}, {"patience": 0}, {"mutation": "x"}, {"seed": -1}],
)
def test_bad_settings_are_refused(bad):
    with pytest.raises(InputError, match=next(iter(bad))):
        hill_climb(ANT, create_task(HOOK), **bad)


def test_the_command(cli, tmp_path):
    (trail := tmp_path / "hook.trl").write_text(format_trail(HOOK))
    command = "improve", "ant", trail, "--max-length", 12, "--max-steps", 40
    command += "--method", "hill-climb", "--json"
    found = cli(*command, "--seed", 5)
    library = hill_climb(ANT, create_task(HOOK), seed=5, max_steps=40)
    assert (found.code, found.json["reward"], found.json["program"]) == (0, 6, library.text)
    assert found.json["evaluations"] == library.evaluations
    assert "--climbers" in cli(*command, "--batch-size", 4).err
