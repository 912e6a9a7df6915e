"""Learning, storing and showing context priors."""

import json
import logging
import math
import random
from collections import Counter
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxals
from experiments.transfer import __main__ as transfer
from jaxals import ContextPrior, Derivation, InputError, Language, Prior, plots
from jaxals.learning.mutation import TokenTable
from jaxals.machines import AntMachine, Maze, MazeMachine
from jaxals.priors.roles import TreeRoles
from tests.contexts import create_case, create_random_prior
from tests.reference.context import create_model, get_tree_role

SEVEN = Maze.example("seven-goals")
SEEDS = st.integers(0, 10**6)


@dataclass(frozen=True)
class Speller(jaxals.Machine):
    """Only its language matters."""

    letters: str = "abcdefgh"

    @property
    def language(self):
        return Language("speller", self.letters, cells=12)

    def reset(self, task):
        return 0

    def cell(self, state):
        return state

    def step(self, state, token, task):
        return state + 1, jnp.where(state + 1 == task, jaxals.SOLVED, jaxals.RUNNING), 1


def spell(word, letters=Speller.letters):
    zeros = np.zeros(len(word), np.int32)
    return Derivation(np.arange(len(word)), zeros, zeros, np.array([*map(letters.index, word)]))


def draw_words(seed, count=12, parts=("abc", "d", "efgh", "ba")):
    rng = random.Random(seed)
    return ["".join(rng.choices(parts, k=rng.randint(1, 3))) for _ in range(count)]


def measure_reference(prior, word):
    model, tokens = create_model(prior), spell(word).tokens.tolist()
    return -sum(math.log2(model(tokens[:n], 0, n, 0)[token]) for n, token in enumerate(tokens))


def get_rows(prior):
    return dict(zip(prior.describe_contexts(), prior.weights.tolist(), strict=True))


@given(seed=SEEDS, word=st.text("abcdefgh", min_size=1, max_size=12), reuse=st.booleans())
def test_code_lengths_equal_the_reference_and_keep_the_bound(seed, word, reuse):
    prior = create_random_prior(Speller(), seed, [*map(spell, draw_words(seed))], reuse=reuse)
    for each in word, *draw_words(seed, 3):
        bits = prior.compute_code_length(spell(each))
        assert bits == pytest.approx(measure_reference(prior, each), abs=1e-4)
        assert bits <= len(each) * (3 - math.log2(prior.base_share))


def test_the_bound_holds_after_any_amount_of_adaptation():
    prior = ContextPrior.uniform(Speller(), base_share=1 / 16)
    for _ in range(40):
        prior = jaxals.adapt(prior, spell("aaa"), 0.9)
    assert prior.compute_code_length(spell("bcb")) == pytest.approx(3 * (3 + 4), abs=1e-3)


def test_adapt_moves_the_rows_that_a_run_passes_through():
    first = jaxals.adapt(ContextPrior.uniform(Speller("abc"), order=1), spell("aab"), 0.3)
    rows = get_rows(jaxals.adapt(first, spell("cb"), 0.5))
    expected = {
        "(any)": [0.1, 0.05 + 0.25, 0.25],
        "(start)": [0.15, 0, 0.5],
        "a": [0.15, 0.15, 0],
        "c": [0, 0.5, 0],
    }
    assert rows == {name: pytest.approx(row) for name, row in expected.items()}


def test_adapt_moves_only_the_arguments_that_were_used():
    machine = MazeMachine(5)
    run = jaxals.trace_derivation(machine, SEVEN.task(7), machine.parse("to-wall left; jump 1 3"))
    rows, columns = (
        get_rows(jaxals.adapt(ContextPrior.uniform(machine), run, 0.5)),
        machine.language.columns,
    )
    assert not any(rows["(start)"][columns["times"]])
    assert rows["to-wall left"][columns["times"]] == [0, 0, 0.5, 0, 0, 0]


@given(seed=SEEDS)
def test_fit_is_kneser_ney(seed):
    words = draw_words(seed)
    pairs = Counter(pair for word in words for pair in zip("^" + word, word, strict=False))
    counts = {"(any)": Counter(token for _, token in pairs)}
    for (earlier, token), count in pairs.items():
        counts.setdefault(earlier.replace("^", "(start)"), Counter())[token] = count
    expected = {
        name: pytest.approx([max(row[x] - 0.75, 0) / (row.total() + 0.5) for x in Speller.letters])
        for name, row in counts.items()
    }
    assert get_rows(ContextPrior.uniform(Speller(), order=1).fit([*map(spell, words)])) == expected


def test_fit_keeps_what_was_learned_before_and_respects_the_capacity():
    first = ContextPrior.uniform(Speller(), capacity=9).fit([spell("abc")] * 5)
    second = first.fit([*map(spell, draw_words(0, parts="defgh"))])
    assert len(second.contexts) == 9
    assert second.compute_code_length(spell("ab")) < 8
    assert second.fit([]).to_json() == second.to_json()


def test_an_address_prior_is_fitted_to_counts():
    rows = Prior.uniform(Speller("ab")).fit([spell("ab"), spell("a"), spell("bb")]).rows()
    np.testing.assert_allclose(rows[:3], [[2.5 / 4, 1.5 / 4], [0.5 / 3, 2.5 / 3], [0.5, 0.5]])


def test_fragments_are_listed_and_cheap_at_any_address():
    rng = random.Random(0)
    words = [
        "".join([*rng.choices("abcdefgh", k=n % 3), "abacad", rng.choice("efgh")])
        for n in range(20)
    ]
    priors = [
        ContextPrior.uniform(Speller(), order=1, reuse=reuse).fit([*map(spell, words)])
        for reuse in (False, True)
    ]
    assert not priors[0].fragments
    assert [(each.text, each.uses) for each in priors[1].fragments] == [("a; b; a; c; a; d", 20)]
    plain, reused = (
        each.compute_code_length(spell("hhhhhabacad")) - each.compute_code_length(spell("hhhhha"))
        for each in priors
    )
    assert reused < 1 and plain > 4


@given(seed=SEEDS, arities=st.lists(st.integers(0, 5), max_size=12))
def test_tree_roles_equal_the_reference(seed, arities):
    arities, rng, tokens, waiting = (0, *arities), random.Random(seed), [], 1
    while waiting:
        fitting = [n for n, arity in enumerate(arities) if len(tokens) + waiting + arity <= 40]
        tokens.append(rng.choice(fitting))
        waiting += arities[tokens[-1]] - 1
    tree = TreeRoles(arities, 40)
    stack = tree.create_stack()
    for index, token in enumerate(tokens):
        assert tree.get_role(stack) == get_tree_role(arities, tokens[:index])
        stack = tree.advance(stack, token)


def test_a_function_of_the_context_makes_a_prior():
    def favour_successor(roles, earlier):
        return jnp.where(jnp.arange(8)[None] == (earlier[:, 1:] + 1) % 9, math.log(9), 0)

    prior = ContextPrior.from_function(Speller(), favour_successor, order=2, base_share=0)
    assert jaxals.search(Speller(), 5, prior).text == "a; a; b; b; c"
    assert prior.compute_code_length(spell("aabh")) == pytest.approx(3 * math.log2(16 / 9) + 4)
    for function, message in [
        (lambda roles, earlier: np.zeros(8), "shape"),
        (lambda roles, earlier: np.full((len(roles), 8), np.nan), "NaN"),
    ]:
        with pytest.raises(InputError, match=message):
            ContextPrior.from_function(Speller(), function)
    with pytest.raises(InputError, match="number of contexts"):
        ContextPrior.from_function(Speller(), favour_successor, order=16)


@pytest.mark.parametrize("options", [{"gamma": 0.2}, {"fit": True}])
def test_learning_with_ssa_lowers_costs_and_compiles_nothing(options, caplog, monkeypatch):
    monkeypatch.setattr("jaxals.engine.scheduler._WARM_UP_SECONDS", math.inf)
    machine, tasks = MazeMachine(5), SEVEN.tasks()[:4]
    prior = ContextPrior.uniform(machine, reuse=True)
    jaxals.learn(machine, tasks[:1], prior, **options)
    with jax.log_compiles(), caplog.at_level(logging.WARNING):
        learning = jaxals.learn(machine, tasks, prior, epochs=4, ssa=True, **options)
    assert not caplog.records
    assert learning.epoch_costs[-1] * 5 < learning.epoch_costs[0]

    kept = [each for each in learning.history if each.undone_at is None]
    assert len(kept) < len(learning.history)
    runs = [
        (e.task, jaxals.trace_derivation(machine, tasks[e.task - 1], e.result.program))
        for e in kept
    ]
    if "fit" in options:
        prior = prior.fit([run for _, run in sorted(dict(runs).items())])
    for _, run in runs if "gamma" in options else ():
        prior = jaxals.adapt(prior, run, 0.2)
    assert prior.to_json() == learning.prior.to_json()

    frame = pd.DataFrame(learning.to_records())
    assert frame.groupby("epoch").search_steps.sum().tolist() == learning.epoch_costs
    assert frame.program[0] == learning.history[0].result.text


def test_improve_and_hill_climb_take_a_context_prior():
    machine, task = create_case("ant")
    best = jaxals.improve(machine, task, ContextPrior.uniform(machine), max_steps=20)
    assert best.reached and "if-food #1" in best.prior.roles and best.prior.weights.any()
    climb = jaxals.hill_climb(machine, task, best.prior, max_steps=20)
    assert climb.reached and jaxals.evaluate(machine, task, climb.program, 20).solved


def test_mutation_draws_tokens_that_follow_the_kept_ones():
    machine = AntMachine(4)
    prior, genome = create_random_prior(machine, 0), jnp.array([3, 4, 0, 0])
    table = TokenTable.create(prior, TreeRoles.create(machine))
    keys = jax.random.split(jax.random.key(0), 20_000)
    drawn = jax.jit(jax.vmap(lambda key: table.draw(key, genome, 2)))(keys)
    widest = int(machine.language.menus.sum(axis=1).argmax())
    expected = create_model(prior)([3, 4], prior.roles.index("prog2 #1"), 2, widest)
    np.testing.assert_allclose(
        np.bincount(drawn[:, 2]) / len(keys), [*expected.values()], atol=0.012
    )


@given(seed=SEEDS)
def test_a_saved_prior_loads_unchanged(seed, tmp_path_factory):
    path = tmp_path_factory.getbasetemp() / "context.json"
    prior = create_random_prior(Speller(), seed, [*map(spell, draw_words(seed))], reuse=True)
    prior.save(path)
    for loaded in ContextPrior.load(path, Speller()), jaxals.load_prior(path, Speller()):
        assert loaded.fragments == prior.fragments
        np.testing.assert_array_equal(loaded.weights, prior.weights)
        assert loaded.describe_contexts() == prior.describe_contexts()


@pytest.mark.parametrize("prior_type", [Prior, ContextPrior])
def test_a_grown_language_keeps_its_prior(prior_type, tmp_path):
    prior, grown = prior_type.uniform(Speller()).fit([spell("abc")] * 9), Speller("zabcdefgh")
    prior.save(tmp_path / "prior.json")
    for extended in prior.extend(grown), jaxals.load_prior(tmp_path / "prior.json", grown):
        known, new = (extended.compute_code_length(spell(w, grown.letters)) for w in ("abc", "z"))
        assert 0 < known - prior.compute_code_length(spell("abc")) < 0.6 and new < 10


def test_learning_in_a_smaller_language_loses_nothing(tmp_path):
    path, large, small = tmp_path / "prior.json", MazeMachine(), MazeMachine(2)
    tokens = large.parse("to-wall left; jump 1 3; to-wall right; jump 4 2")[:4]
    run = spell("aaaa")._replace(tokens=tokens)
    prior = ContextPrior.uniform(large, reuse=True).fit([run] * 5)
    prior.save(path)
    assert len(ContextPrior.load(path, small).fragments) == 0
    ContextPrior.load(path, small).save(path, base=path)
    loaded = ContextPrior.load(path, large)
    assert set(loaded.fragments) == set(prior.fragments) != set()
    assert get_rows(loaded) == get_rows(prior)


@pytest.mark.parametrize(
    "damage",
    [
        {"contexts": [[-1], [0, 99]], "weights": [[], []]},
        {"contexts": [[-1], [0, -3]], "weights": [[], []]},
        {"contexts": [[0]], "weights": [[]]},
        {"contexts": [[-1]], "weights": [[0, 0.8, 1, 0.8]]},
        {"contexts": [[-1]], "weights": [[0, -0.1]]},
        {"contexts": [[-1]], "weights": [[0]]},
        {"contexts": [[-1]], "weights": [[], []]},
        {"contexts": [[-1], [0] * 40], "weights": [[], []]},
        {"fragments": [{"tokens": [77], "uses": 1}]},
        {"fragments": [{"tokens": [], "uses": 1}]},
        {"contexts": [[-1], [0, 1], [0, 1]], "weights": [[], [], []]},
        {"capacity": 10**12},
        {"base_share": 2.0},
        {"order": "two"},
        {"tokens": ["x"]},
    ],
)
def test_a_damaged_file_is_refused(damage, tmp_path):
    ContextPrior.uniform(Speller()).save(path := tmp_path / "prior.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | damage))
    with pytest.raises(InputError, match=r"prior\.json"):
        jaxals.load_prior(path, Speller())


def test_mistakes_name_their_cause(tmp_path):
    prior = ContextPrior.uniform(Speller())
    prior.save(tmp_path / "prior.json")
    for call, message in [
        (lambda: jaxals.adapt(prior, np.zeros(3, int), 0.1), "trace_derivation"),
        (lambda: jaxals.adapt(prior, spell("a"), 0.1, share=0.5), "share"),
        (lambda: prior.fit([spell("z", "abcdefghz")]), "not of a run"),
        (lambda: Prior.load(tmp_path / "prior.json", Speller()), "load_prior"),
        (lambda: jaxals.search(Speller("ab"), 1, prior), "the prior is for"),
        (lambda: jaxals.learn(Speller(), [1], prior), "either gamma"),
        (lambda: ContextPrior.uniform(Speller(), order=-1), "order"),
    ]:
        with pytest.raises(InputError, match=message):
            call()


def test_the_plot_shows_contexts_as_text():
    machine = Speller(("$x^$", "b"))
    for derivations in [], [spell("ab")]:
        figure = plots.prior(ContextPrior.uniform(machine, order=1).fit(derivations))
        assert plots.png(figure).startswith(b"\x89PNG")
    labels = [each.get_text() for each in figure.axes[0].get_xticklabels()]
    assert labels == ["(any)", "$x^$", "(start)"]


def test_the_transfer_experiment_writes_its_tables(tmp_path):
    transfer.main(quick=True, out=tmp_path)
    text = (tmp_path / "transfer.md").read_text()
    assert text.count("| context with reuse |") == 3
    assert (tmp_path / "transfer.png").exists()
