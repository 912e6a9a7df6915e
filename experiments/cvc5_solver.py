"""cvc5 through its Python package: `python -m experiments.cvc5_solver < FILE` solves SyGuS-IF 2.

It imports nothing else, so that its start-up time is cvc5's own.
"""

import sys

import cvc5  # type: ignore[import-untyped,import-not-found]

# What the `cvc5` command sets for a file, where the API has another default. With `incremental`,
# cvc5 solves far fewer problems that consist of examples.
COMMAND_LINE_OPTIONS = {"incremental": "false", "wf-checking": "false"}


def create_solver(terms: cvc5.TermManager, is_sygus: bool) -> cvc5.Solver:
    """A solver with the options that the command line has for a `.sl` or `.smt2` file."""
    solver, language = cvc5.Solver(terms), "sygus2" if is_sygus else "smt2"
    options = {"sygus": str(is_sygus).lower(), "lang": language, "output-lang": language}
    for name, value in (COMMAND_LINE_OPTIONS | options).items():
        solver.setOption(name, value)
    return solver


def run_script(text: str, is_sygus: bool) -> str:
    """Execute SyGuS-IF or SMT-LIB commands, and return their output."""
    terms = cvc5.TermManager()
    solver, symbols = create_solver(terms, is_sygus), cvc5.SymbolManager(terms)
    parser = cvc5.InputParser(solver, symbols)
    language = cvc5.InputLanguage.SYGUS_2_1 if is_sygus else cvc5.InputLanguage.SMT_LIB_2_6
    parser.setStringInput(language, text, "input")
    output = ""
    while not (command := parser.nextCommand()).isNull():
        output += command.invoke(solver, symbols)
    return output


if __name__ == "__main__":
    print(run_script(sys.stdin.read(), is_sygus=True))
