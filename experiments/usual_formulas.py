"""`jaxals solve sequence` on twenty usual formulas, checked on terms that it was not given."""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from math import comb, factorial, prod
from pathlib import Path
from typing import Annotated, NamedTuple

import typer

from experiments.common import RESULTS_DIRECTORY, OutOption, QuickOption, ReportWriter, format_table

GIVEN_TERM_COUNT, FURTHER_TERM_COUNT, TIME_LIMIT = 20, 20, 20


def _create_recurrence(coefficients: list[int], first_terms: list[int]) -> Callable[[int], int]:
    """a(n) = coefficients[0] a(n - 1) + coefficients[1] a(n - 2) + ..."""

    def compute_term(index: int) -> int:
        terms = list(first_terms)
        while len(terms) <= index:
            terms.append(sum(c * terms[-1 - k] for k, c in enumerate(coefficients)))
        return terms[index]

    return compute_term


# This list was fixed before any of its formulas was tried. Nothing may be tuned on it.
FORMULAS: dict[str, Callable[[int], int]] = {
    "n(3n - 1) / 2": lambda n: n * (3 * n - 1) // 2,
    "n^3 + 2n + 1": lambda n: n**3 + 2 * n + 1,
    "2n^2 + 3n + 5": lambda n: 2 * n**2 + 3 * n + 5,
    "n^4 - n^2": lambda n: n**4 - n**2,
    "5^n": lambda n: 5**n,
    "3^n - 2^n": lambda n: 3**n - 2**n,
    "n 2^n + 1": lambda n: n * 2**n + 1,
    "n^n": lambda n: n**n,
    "C(n + 3, 3)": lambda n: comb(n + 3, 3),
    "C(n, 4)": lambda n: comb(n, 4),
    "C(2n, n)": lambda n: comb(2 * n, n),
    "C(2n, n) / (n + 1)": lambda n: comb(2 * n, n) // (n + 1),
    "Lucas": _create_recurrence([1, 1], [2, 1]),
    "Pell": _create_recurrence([2, 1], [0, 1]),
    "Jacobsthal": _create_recurrence([1, 2], [0, 1]),
    "4a(n - 1) - a(n - 2)": _create_recurrence([4, -1], [1, 4]),
    "sum of k^2": lambda n: sum(k**2 for k in range(n + 1)),
    "sum of k!": lambda n: sum(map(factorial, range(n + 1))),
    "product of 2k - 1": lambda n: prod(2 * k - 1 for k in range(1, n + 1)),
    "product of k^2 + 1": lambda n: prod(k**2 + 1 for k in range(1, n + 1)),
}


class Trial(NamedTuple):
    program: str | None
    kt: float | None
    wall_seconds: float  # of the whole process, with start-up and compilation
    is_right: bool
    max_bits: int  # of the further terms


def run_trial(formula: Callable[[int], int], prior: Path | None) -> Trial:
    terms = list(map(formula, range(GIVEN_TERM_COUNT + FURTHER_TERM_COUNT)))
    further_terms = terms[GIVEN_TERM_COUNT:]
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "terms.txt")
        path.write_text(str(terms[:GIVEN_TERM_COUNT]))
        command = [sys.executable, "-m", "jaxals", "solve", "sequence", str(path), "--json"]
        command += [f"--time-limit={TIME_LIMIT}", f"--next={FURTHER_TERM_COUNT}"]
        command += [f"--prior={prior}"] if prior else []
        start_time = time.perf_counter()
        process = subprocess.run(command, stdout=subprocess.PIPE, text=True)
        wall_seconds = time.perf_counter() - start_time
    if process.returncode not in (0, 1):
        raise typer.Exit(process.returncode)
    report, max_bits = json.loads(process.stdout), max(further_terms).bit_length()
    is_right = report.get("next_terms") == further_terms
    return Trial(report["program"], report["kt"], wall_seconds, is_right, max_bits)


def main(
    prior: Annotated[Path | None, typer.Option(help="In place of the default prior.")] = None,
    quick: QuickOption = False,
    out: OutOption = RESULTS_DIRECTORY,
) -> None:
    writer, rows, success_count = ReportWriter("usual_formulas", out), [], 0
    for name, formula in list(FORMULAS.items())[: 2 if quick else None]:
        program, kt, seconds, is_right, max_bits = run_trial(formula, prior)
        success_count += is_right and seconds <= TIME_LIMIT
        result = [f"`{program}`", f"{kt:.1f}"] if program else ["not found", ""]
        rows.append([name, *result, f"{seconds:.1f}", "yes" if is_right else "no", max_bits])
        typer.echo(rows[-1], err=True)
    header = ["formula", "program", "Kt", "wall seconds", "further terms right", "their bits"]
    summary = f"{success_count} of {len(rows)} were found within {TIME_LIMIT} s and are right.\n"
    writer.write(f"{format_table(header, rows)}\n{summary}")


if __name__ == "__main__":
    typer.run(main)
