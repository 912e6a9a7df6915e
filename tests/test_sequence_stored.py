"""Mid-run checkpoints of the sequence machine that release 0.3.0 wrote. Never regenerate them."""

import json
import shutil
from functools import partial

import pytest

import jaxals
from jaxals.machines import SequenceMachine, SequenceTable
from tests.stored_runs import STORED, summarize_search, summarize_searches
from tests.test_mining import TABLE, summarize

MACHINE = SequenceMachine(6)
SMALL_TABLE = SequenceTable.parse("A1 ,0,1,4,9,16,25,\nA2 ,0,1,3,6,10,15,\n")
RUNS = {
    "search": (partial(jaxals.search, MACHINE, SMALL_TABLE[1]), summarize_search),
    "multi_task": (partial(jaxals.search_multi_task, MACHINE, SMALL_TABLE), summarize_searches),
    "mine": (partial(jaxals.mine, MACHINE, TABLE, max_programs=30_000), summarize),
}


@pytest.mark.parametrize("name", RUNS)
def test_a_stored_checkpoint_resumes_with_the_same_result(name, tmp_path):
    directory, (run, summarize) = STORED / "sequence", RUNS[name]
    path = shutil.copy(directory / f"{name}.checkpoint.json", tmp_path)
    expected = json.loads((directory / "expected.json").read_text())[name]
    assert json.loads(json.dumps(summarize(run(checkpoint=path)))) == expected
