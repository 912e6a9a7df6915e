"""Typed expression grammars, whose operators are JAX functions."""

from jaxals.grammar.declarations import Constant, Operator, Partial
from jaxals.grammar.machine import Grammar, GrammarTask

__all__ = ["Constant", "Grammar", "GrammarTask", "Operator", "Partial"]
