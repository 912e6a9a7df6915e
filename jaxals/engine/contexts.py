"""What a lane carries under a context prior."""

from typing import Any, NamedTuple

import numpy as np
from jax import Array

from jaxals.bits import Words
from jaxals.engine.rules import Rules
from jaxals.machine import State
from jaxals.priors.context_table import ContextRow, ContextTable
from jaxals.priors.roles import TreeRoles


class Context(NamedTuple):
    """It changes only when a cell is filled."""

    history: Any
    role_stack: Words  # empty unless programs are trees

    @classmethod
    def create(cls, tree: TreeRoles | None, table: ContextTable | None = None) -> "Context":
        """That of an empty program. Without a table, only its shapes are right."""
        history = np.int32(0) if table is None else table.get_first_history()
        return cls(history, tree.create_stack() if tree else ())

    def advance(self, tree: TreeRoles | None, table: ContextTable, token: Array) -> "Context":
        role_stack = tree.advance(self.role_stack, token) if tree else ()
        return Context(table.advance_history(self.history, token), role_stack)

    def locate(self, rules: Rules, table: ContextTable, row: Array, state: State) -> ContextRow:
        tree = rules.tree_roles
        role = tree.get_role(self.role_stack) if tree else rules.get_role(state)
        return table.locate(row, self.history, role)
