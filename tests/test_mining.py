import itertools
import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxals
from experiments import oeis
from jaxals.engine import tuning
from jaxals.learning import mining, mining_schedule, variant_runner, variation
from jaxals.learning.screening import ALLOWANCES, ScreeningMatcher
from jaxals.machines.sequence.language import ARITIES
from jaxals.machines.sequence.machine import SequenceMachine
from jaxals.machines.sequence.table import SequenceTable
from jaxals.priors.roles import TreeRoles
from jaxals.solvers.matching import MatchTask
from jaxals.solvers.output_trie import OutputTrie
from tests.processes import start_command, wait_until
from tests.reference.sequence import compute_terms
from tests.slices import interrupt_after
from tests.test_devices import read_report, start_hosts  # noqa: F401
from tests.test_multi_task import TASKS, Printer

MACHINE = SequenceMachine(24)
PARTS = "x", "mul(x, x)", "loop(add(x, x), x, 1)", "loop(mul(x, y), x, 1)", "loop(add(x, y), x, 0)"
TEXTS = [
    form.format(first, second)
    for form in ("add({}, {})", "mul({}, add({}, 1))", "sub(mul({}, 2), {})")
    for first in PARTS
    for second in PARTS
]
TERMS = [compute_terms(text, 30) for text in TEXTS]
# Powers of two, up to a last term that only the host can tell from theirs.
TERMS.append([*compute_terms(PARTS[2], 70), 2**70 + 1])
TABLE_TEXT = "".join(f"A{n:06} ,{','.join(map(str, terms))},\n" for n, terms in enumerate(TERMS))
TABLE = SequenceTable.parse(TABLE_TEXT)
BUDGET = 400_000


@pytest.fixture(autouse=True)
def vary_early(monkeypatch):
    monkeypatch.setattr(oeis, "MACHINE", MACHINE)
    monkeypatch.setattr(mining_schedule, "_SEARCH_HEAD_START", 0)
    monkeypatch.setattr(mining, "_VARIANTS_PER_SOLUTION", 1000)
    monkeypatch.setattr(variant_runner, "_GROUPS_PER_SLICE", 1)
    monkeypatch.setattr(variation, "_FILTER_BITS", 20)


def summarize(result):
    solutions = {index: program.tolist() for index, program in result.solutions.items()}
    return solutions, [(each.method, each.programs, each.solved_count) for each in result.history]


def read_solutions(path):
    return {
        line["name"]: line["program"] for line in map(json.loads, path.read_text().splitlines())
    }


def test_solutions_are_exact_and_variation_adds_some():
    reported = {}
    result = jaxals.mine(MACHINE, TABLE, max_programs=BUDGET, on_solutions=reported.update)
    for index, program in result.solutions.items():
        assert compute_terms(MACHINE.format(program), len(TERMS[index])) == TERMS[index]
        assert (reported[index] == program).all()
    assert len(result.solutions) > 0.8 * len(TEXTS)
    gains = np.diff([each.solved_count for each in result.history], prepend=0)
    assert gains[[each.method == "variation" for each in result.history]].sum() >= 10
    searched = jaxals.mine(MACHINE, TABLE, max_programs=BUDGET, vary=False)
    assert {each.method for each in searched.history} == {"search"}
    program = MACHINE.parse(TEXTS[-2])
    priors = result.prior, None
    learned, uniform = (jaxals.code_length(MACHINE, TABLE[-3], program, each) for each in priors)
    assert learned < uniform - 10


def test_results_depend_on_the_seed_but_not_on_cores_or_interruptions(monkeypatch, tmp_path):
    arguments = {"machine": MACHINE, "tasks": TABLE, "max_programs": BUDGET}
    expected = summarize(jaxals.mine(**arguments))
    assert summarize(jaxals.mine(**arguments, seed=1)) != expected
    monkeypatch.setattr(tuning, "count_cores", lambda: 3)
    arguments |= {"checkpoint": tmp_path / "mining.json", "known": []}
    for slice_count in 2, 5:
        with pytest.raises(jaxals.Interrupted) as interruption:
            jaxals.mine(**arguments, progress=interrupt_after(slice_count))
        arguments["known"] = [*interruption.value.result.solutions.values()]
    assert summarize(jaxals.mine(**arguments)) == expected


def test_a_task_that_keeps_refuting_candidates_is_closed(monkeypatch):
    calls, confirm = [], SequenceMachine.confirm

    def record_call(*arguments):
        calls.append(confirm(*arguments))
        return calls[-1]

    def count_refutations(progress):
        counts.append(calls.count(False))

    counts = []
    monkeypatch.setattr(SequenceMachine, "confirm", record_call)
    jaxals.mine(MACHINE, TABLE, max_programs=4 * BUDGET, progress=count_refutations)
    assert counts[len(counts) * 3 // 4] == counts[-1] >= 32


def test_variants_are_whole_trees():
    programs = np.array([*map(MACHINE.parse, TEXTS)])
    corpus = variation.Corpus(programs, np.ones(len(programs)), ARITIES)
    variants = corpus.draw_variants(np.random.default_rng(0), 5000)
    open_counts = 1 + np.cumsum(np.where(variants < 0, 0, np.take(ARITIES, variants) - 1), axis=1)
    assert ((open_counts[:, :-1] > 0) == (variants[:, 1:] >= 0)).all()
    assert (open_counts[:, -1] == 0).all()
    repeat_filter, distinct = variation.RepeatFilter(), np.unique(variants, axis=0)
    assert sorted(repeat_filter.drop_repeats(variants).tolist()) == distinct.tolist()
    assert len(distinct) > 1000 > 100 * len(repeat_filter.drop_repeats(variants))


def test_a_machine_without_trees_is_refused():
    with pytest.raises(jaxals.InputError, match="trees"):
        jaxals.mine(Printer(), TASKS)


@pytest.fixture
def command(tmp_path):
    (tmp_path / "table").write_text(TABLE_TEXT)
    options = "--max-length", 24, "--save", tmp_path / "solutions.jsonl", "--json"
    return "mine", "sequence", tmp_path / "table", *options


def test_a_killed_command_loses_no_solution(cli, command, tmp_path):
    path, process = tmp_path / "solutions.jsonl", start_command(*command)
    wait_until(lambda: path.exists() and len(read_solutions(path)) > 20, process)
    process.kill()
    process.communicate()
    before = read_solutions(path)
    files = "--save-prior", tmp_path / "prior.json", "--plot", tmp_path / "curve.svg"
    resumed, after = cli(*command, "--max-programs", 1, *files), read_solutions(path)
    assert (resumed.code, resumed.json["task_count"]) == (0, len(TABLE))
    assert after.keys() >= before.keys()
    assert resumed.json["solved_count"] == len(after)
    assert jaxals.load_prior(tmp_path / "prior.json", MACHINE).weights.any()
    assert "<svg" in (tmp_path / "curve.svg").read_text()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("my notes", "not a jaxals list of solutions"),
        ('{"name": "A000000", "program": "add(x, x)"}\n{"name": ', "line 2: expected"),
        ('{"name": "A000000", "program": "x"}', "line 1: the program does not solve A000000"),
    ],
)
def test_a_foreign_solutions_file_is_not_replaced(cli, command, tmp_path, content, message):
    (tmp_path / "solutions.jsonl").write_text(content)
    refusal = cli(*command)
    assert (refusal.code, message in refusal.err) == (2, True)
    assert (tmp_path / "solutions.jsonl").read_text() == content


def test_two_runs_on_one_file_keep_each_others_solutions(cli, command, tmp_path, monkeypatch):
    path, mine = tmp_path / "solutions.jsonl", jaxals.mine
    (tmp_path / "other").write_text("B1 ,0,2,4,6,8,\nB2 ,1,2,3,4,5,\n")
    cli(*command, "--max-programs", 1)
    expected, name = read_solutions(path), f"A{len(TEXTS) - 2:06}"
    assert name not in expected
    path.unlink()

    def mine_beside_another_run(*arguments, **options):
        monkeypatch.setattr(jaxals, "mine", mine)
        assert cli("mine", "sequence", tmp_path / "other", *command[3:]).code == 0
        with path.open("a") as file:
            print(json.dumps({"name": name, "program": TEXTS[-2]}), file=file)
        return mine(*arguments, **options)

    monkeypatch.setattr(jaxals, "mine", mine_beside_another_run)
    assert cli(*command, "--max-programs", 1).json["solved_count"] == len(expected) + 1
    expected |= {"B1": "add(x, x)", "B2": "add(1, x)", name: TEXTS[-2]}
    assert read_solutions(path) == expected
    assert cli(*command, "--max-programs", 1).code == 0
    assert read_solutions(path).keys() >= expected.keys()
    assert {each.name for each in tmp_path.iterdir()} == {"other", "table", path.name}


def test_a_resumed_run_ends_with_the_file_of_an_unbroken_one(cli, command, tmp_path):
    path, checkpoint = tmp_path / "solutions.jsonl", tmp_path / "checkpoint.json"
    cli(*command, "--max-programs", BUDGET)
    expected = read_solutions(path)
    path.unlink()
    cli(*command, "--max-programs", 1, "--checkpoint", checkpoint)
    # A kill leaves solutions of later rounds, and an interruption some that a round then replaces.
    name = next(n for n, text in expected.items() if text.startswith("add(x, loop"))
    later = expected | {name: f"add({expected[name][7:-1]}, x)"}
    path.write_text("".join(json.dumps({"name": n, "program": p}) + "\n" for n, p in later.items()))
    cli(*command, "--max-programs", BUDGET, "--checkpoint", checkpoint)
    assert read_solutions(path) == expected


def test_two_hosts_find_what_one_does(cli, command, start_hosts, tmp_path, monkeypatch):  # noqa: F811
    monkeypatch.undo()
    arguments = *command, "--max-programs", 1_600_000
    reports = [*map(read_report, start_hosts(arguments, arguments))]
    shared = (tmp_path / "solutions.jsonl").rename(tmp_path / "shared.jsonl")
    reports.append(cli(*arguments).json)
    assert shared.read_text() == (tmp_path / "solutions.jsonl").read_text()
    rounds = [[(each["method"], each["programs"]) for each in r["history"]] for r in reports]
    assert rounds[0] == rounds[1] == rounds[2]
    assert "variation" in dict(rounds[0])


def test_a_typed_grammar_is_mined_alike_in_lockstep():
    add, less = jaxals.Operator("+", jnp.add), jaxals.Operator("<", jnp.less)
    numbers = ["x", 1, add("Int", "Int"), jaxals.Operator("if", jnp.where)("Bool", "Int", "Int")]
    rules = {"Int": (np.int32, numbers), "Bool": (bool, [less("Int", "Int")])}
    grammar, inputs = jaxals.Grammar(rules, max_length=20), {"x": np.arange(-4, 8)}
    pairs = itertools.product(range(1, 5), range(6))
    outputs = [np.maximum(factor * inputs["x"], least) for factor, least in pairs]
    tasks = [grammar.task(inputs, each) for each in outputs]
    result, lockstep = (
        jaxals.mine(grammar, tasks, max_programs=BUDGET, batch_size=size) for size in (None, 64)
    )
    assert summarize(result) == summarize(lockstep)
    assert len(result.solutions) >= 8
    for index, program in result.solutions.items():
        assert (grammar.compute_outputs(program, inputs)[0] == outputs[index]).all()


def test_an_accelerator_and_the_cores_share_the_variants(monkeypatch):
    expected, step_counts = summarize(jaxals.mine(MACHINE, TABLE, max_programs=BUDGET)), []
    run = variant_runner._Evaluator.run

    def record_steps(evaluator, task, programs):
        rows = run(evaluator, task, programs)
        if not evaluator.is_sequential:
            step_counts.extend(rows[0])
        return rows

    monkeypatch.setattr(tuning, "CPU", tuning.CPU._replace(evaluates_sequentially=False))
    monkeypatch.setattr(variant_runner._Evaluator, "run", record_steps)
    monkeypatch.setattr(variant_runner, "_LOCKSTEP_BLOCK", 2**11)
    monkeypatch.setattr(variant_runner, "_MAX_ACCELERATOR_STEPS", 200)
    assert summarize(jaxals.mine(MACHINE, TABLE, max_programs=BUDGET)) == expected
    unfinished_count = np.count_nonzero(np.array(step_counts) > 200)
    assert 100 < unfinished_count < len(step_counts) / 2
    assert max(step_counts) <= 200 + 32


def test_the_lanes_of_a_tile_share_the_trie():
    trie = OutputTrie(MACHINE.split_tasks(TABLE))
    matcher, labels = ScreeningMatcher(MACHINE), np.zeros(len(trie.tables.nodes), np.uint32)
    task = MatchTask(None, trie.tables, labels, ALLOWANCES)
    step = jax.vmap(lambda token, task: matcher.step(matcher.reset(task), token, task), (0, None))
    jaxpr = str(jax.make_jaxpr(step)(np.zeros(777, np.int32), task))
    assert f"[{len(labels)},3]" in jaxpr
    assert f"[777,{len(labels)},3]" not in jaxpr


def test_the_roles_of_many_programs_are_those_of_each():
    programs = np.array([*map(MACHINE.parse, ["x", "loop2(y, add(x, y), x, 0, 1)", *TEXTS[::9]])])
    tree = TreeRoles.create(MACHINE)
    for program, roles in zip(programs, variation.compute_roles(programs, ARITIES), strict=True):
        assert (roles == tree.compute_roles(program))[program >= 0].all()


def test_the_experiment_counts_overlap_and_predictions(cli, command, tmp_path):
    paths = [tmp_path / name for name in ("table", "solutions.jsonl", "report", "qsynt")]
    paths[2].write_text(cli(*command, "--max-programs", BUDGET).out)
    paths[3].write_text("A000000\nA999999\n")
    oeis.report_curve(*paths, out=tmp_path)
    table, count = (tmp_path / "oeis_curve.md").read_text(), len(read_solutions(paths[1]))
    assert f"reference interpreter | {count} |" in table
    assert (
        f"too | 1 |\n| not solved by QSynt | {count - 1} |\n| solved by QSynt only | 1 |" in table
    )
    assert "Past the 2 of QSynt's 27,987 that are in this table" in table
    oeis.report_prediction(paths[0], BUDGET, tmp_path)
    # Only the first half of the last sequence misleads.
    assert "| 32 or more | 1 | 0 | 0.0% |" in (tmp_path / "oeis_prediction.md").read_text()


def test_variation_favors_operators_that_solutions_lack():
    texts = [*TEXTS, "loop2(add(x, y), x, x, 0, 1)"]
    trees = variation.draw_random_trees(np.random.default_rng(0), ARITIES, 500, 24)
    assert set(trees[:, 0]) == set(np.flatnonzero(ARITIES))
    rarities = variation.compute_rarities(np.array([*map(MACHINE.parse, texts)]))
    assert rarities[-1] == 1 > 3 * rarities[:-1].max()
