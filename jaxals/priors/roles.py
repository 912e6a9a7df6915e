"""The roles in a tree that is read in prefix order: the root, or an argument of a token."""

from dataclasses import dataclass
from functools import cached_property, partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike
from numpy.typing import NDArray

from jaxals.bits import Packed, Words, lookup
from jaxals.errors import MachineError
from jaxals.machine import Machine


@dataclass(frozen=True)
class TreeRoles:
    """A packed stack with the role of the next argument of each unfinished node."""

    arities: tuple[int, ...]
    cell_count: int

    @classmethod
    def create(cls, machine: Machine) -> "TreeRoles | None":
        if (arities := machine.list_arities()) is None:
            return None
        if len(arities) != machine.language.tokens or min(arities) < 0:
            raise MachineError(f"list_arities must give {machine.language.tokens} counts from 0 up")
        return cls(tuple(map(int, arities)), machine.language.cells)

    @cached_property
    def _fields(self) -> Packed:
        return Packed(self.cell_count // 2 + 1, max(1, sum(self.arities).bit_length()))

    @cached_property
    def _tables(self) -> tuple[NDArray[np.uint32], NDArray[np.uint32]]:
        """Each token's first role and each role's next one, or 0 if there is none."""
        ends = np.cumsum(self.arities)
        following = np.arange(1, ends[-1] + 2, dtype=np.uint32)
        following[[0, *ends]] = 0
        first = np.where(self.arities, ends - self.arities + 1, 0)
        return first.astype(np.uint32), following

    def create_stack(self) -> Words:
        return (np.uint32(0),) * self._fields.words  # type: ignore[return-value]

    def get_role(self, stack: Words) -> Array:
        return jnp.asarray(stack[0] & 2**self._fields.bits - 1, jnp.int32)

    def advance(self, stack: Words, token: Array) -> Words:
        """The stack after the next node has become `token`."""
        bits, per_word = self._fields.bits, self._fields.per_word
        top_shift, zero = bits * (per_word - 1), jnp.uint32(0)
        word_mask = np.uint32(2 ** (bits * per_word) - 1)
        first = lookup(self._tables[0], token)
        has_sibling = lookup(self._tables[1], self.get_role(stack)) > 0
        popped = [
            (word >> bits | above << top_shift) & word_mask
            for word, above in zip(stack, (*stack[1:], zero), strict=True)
        ]
        pairs = zip((stack[0] + 1, *stack[1:]), popped, strict=True)
        rest = [jnp.where(has_sibling, kept, below) for kept, below in pairs]
        carries = first, *(word >> top_shift for word in rest[:-1])
        return tuple(
            jnp.where(first > 0, (word << bits | carry) & word_mask, word)
            for word, carry in zip(rest, carries, strict=True)
        )

    @partial(jax.jit, static_argnums=0)
    def compute_roles(self, program: ArrayLike) -> Array:
        """The role of each cell of a program."""

        def read_token(stack: Words, token: Array) -> tuple[Words, Array]:
            return self.advance(stack, token), self.get_role(stack)

        return lax.scan(read_token, self.create_stack(), jnp.asarray(program))[1]


def list_role_names(machine: Machine) -> tuple[str, ...]:
    """A distinct name for each role, by which a stored prior finds it again."""
    if tree := TreeRoles.create(machine):
        pairs = zip(machine.language.names, tree.arities, strict=True)
        return ("root", *(f"{name} #{n + 1}" for name, arity in pairs for n in range(arity)))
    if not (names := tuple(map(str, machine.list_roles()))):
        raise MachineError("list_roles must name at least one role")
    return names
