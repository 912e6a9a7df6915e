"""cvc5 through its Python package: `python -m experiments.cvc5_solver < FILE` solves SyGuS-IF 2.

It imports nothing else, so that its start-up time is cvc5's own.
"""

import sys

import cvc5  # type: ignore[import-untyped,import-not-found]


def run_script(text: str, is_sygus: bool) -> str:
    """Execute SyGuS-IF or SMT-LIB commands, and return their output."""
    terms = cvc5.TermManager()
    solver, symbols = cvc5.Solver(terms), cvc5.SymbolManager(terms)
    solver.setOption("sygus", str(is_sygus).lower())
    parser = cvc5.InputParser(solver, symbols)
    language = cvc5.InputLanguage.SYGUS_2_1 if is_sygus else cvc5.InputLanguage.SMT_LIB_2_6
    parser.setStringInput(language, text, "input")
    output = ""
    while not (command := parser.nextCommand()).isNull():
        output += command.invoke(solver, symbols)
    return output


if __name__ == "__main__":
    print(run_script(sys.stdin.read(), is_sygus=True))
