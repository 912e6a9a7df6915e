"""Digests of everything that a Python object's behaviour can depend on.

The walk covers attributes, classes, code, closures, and the globals and module members that the
code names. It stops at jaxals, JAX, NumPy and the pure parts of the standard library, which are
taken not to change within a process. Whatever else could reach the outside is opaque.
"""

import dis
import hashlib
import sys
from enum import Enum
from functools import cache, cached_property, lru_cache
from pathlib import Path
from re import Pattern
from types import (
    CodeType,
    FunctionType,
    MappingProxyType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any

import jax
import numpy as np

from jaxals.language import Language

_PURE_PACKAGES = frozenset(
    """
    abc builtins collections copy copyreg dataclasses enum fractions functools itertools jax jaxals
    jaxlib json math numbers numpy operator re string textwrap types typing warnings
    """.split()  # noqa: SIM905
)
_IMPURE_BUILTINS = frozenset({"__import__", "eval", "exec", "globals", "input", "open"})
_PLAIN_TYPES = frozenset({bool, bytes, complex, float, int, range, slice, str, type(None)})
_IGNORED_METHODS = frozenset({"__annotate__", "__annotate_func__", "__repr__"})
_MAX_OBJECTS = 2000


class _OpaqueError(Exception):
    """An object whose contents cannot be listed."""


def digest_object(value: Any) -> str | None:
    """A digest that changes whenever `value` could behave differently, or None if it is opaque."""
    try:
        return _Snapshot(is_portable=False).compute_digest(value)
    except (_OpaqueError, RecursionError):
        return None


def digest_user_code(value: Any) -> str:
    """Like `digest_object`, but without opaque objects and the code of installed packages.

    It is the same in another process and after an upgrade of a package, but not of Python.
    """
    try:
        return _Snapshot(is_portable=True).compute_digest(value)
    except RecursionError:
        return ""


@cache
def digest_source() -> str:
    """A hash of the source of jaxals."""
    paths = sorted(Path(__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()[:12]


def convert_to_numpy(array: Any) -> np.ndarray:
    """An array's contents on the host. Random keys give their raw words."""
    is_key = isinstance(array, jax.Array) and jax.dtypes.issubdtype(
        array.dtype, jax.dtypes.prng_key
    )
    return np.asarray(jax.random.key_data(array) if is_key else array)


def get_attributes(value: Any) -> dict[str, Any]:
    """An instance's attributes, without those that a `cached_property` may or may not have set."""
    return {
        name: item
        for name, item in getattr(value, "__dict__", {}).items()
        if not isinstance(getattr(type(value), name, None), cached_property)
    }


class _Snapshot:
    """One walk over an object and all that it refers to."""

    def __init__(self, is_portable: bool) -> None:
        self._is_portable, self._digest = is_portable, hashlib.sha256()
        self._visited: dict[int, tuple[int, Any]] = {}  # The reference keeps an id from reuse.
        self._modules: list[ModuleType] = []
        self._names = {"__getattr__"}

    def compute_digest(self, value: Any) -> str:
        self._add(value)
        # Any code may be handed any module, and the members of a module may name further ones.
        added: set[tuple[int, str]] = set()
        while members := {
            (index, name): vars(module)[name]
            for index, module in enumerate(self._modules)
            for name in sorted(self._names & vars(module).keys())
            if (index, name) not in added
        }:
            added |= members.keys()
            self._add(members)
        if self._modules and self._names & {"__dict__", "getattr", "vars"}:
            self._reject()
        return self._digest.hexdigest()

    def _reject(self) -> list[Any]:
        if not self._is_portable:
            raise _OpaqueError
        return []

    def _add_text(self, text: str) -> None:
        self._digest.update(text.encode(errors="backslashreplace") + b"\0")

    def _add(self, value: Any) -> None:
        kind = type(value)
        if kind in _PLAIN_TYPES or isinstance(value, np.dtype):
            self._add_text(hex(value) if kind is int else repr(value))
        elif kind is Language:
            self._add_text(value.digest)
        elif isinstance(value, jax.core.Tracer):
            self._reject()
        elif kind is np.ndarray or isinstance(value, np.generic | jax.Array):
            array = convert_to_numpy(value)
            self._add_text(f"{value.dtype}{value.shape}")
            if array.dtype == object:
                self._add(array.tolist())
            else:
                self._digest.update(array.tobytes())
        elif kind in (tuple, frozenset):  # Whether two equal constants are one object varies.
            self._add_parts(kind, sorted(value, key=repr) if kind is frozenset else value)
        elif id(value) in self._visited:
            self._add_text(f"object {self._visited[id(value)][0]}")
        elif len(self._visited) > _MAX_OBJECTS:
            self._reject()
        else:
            self._visited[id(value)] = len(self._visited), value
            self._add_parts(kind, self._list_parts(value))

    def _add_parts(self, kind: type, parts: Any) -> None:
        self._add_text(f"{kind.__name__ * (not self._is_portable)} of {len(parts)}")
        for part in parts:
            self._add(part)

    def _is_library(self, module_name: Any) -> bool:
        """Whether the walk stops at this module's code."""
        package = str(module_name).partition(".")[0]
        if package.lstrip("_") in _PURE_PACKAGES:
            return True
        if package in sys.stdlib_module_names and package != "__main__":
            self._reject()
            return True
        return self._is_portable and _is_installed(package)

    def _list_parts(self, value: Any) -> list[Any]:
        if type(value) is list:
            return value
        if type(value) in (dict, MappingProxyType):
            return [part for item in value.items() for part in item]
        match value:
            case set():
                return sorted(value, key=repr)
            case FunctionType():
                return self._list_function_parts(value)
            case MethodType():
                return [value.__func__, value.__self__]
            case property():
                return [value.fget]
            case cached_property():
                return [value.func]
            case Pattern():
                return [value.pattern, value.flags]
            case Enum():
                return [type(value), value.name, value.value]
            case ModuleType():
                if not self._is_library(value.__name__):
                    self._modules.append(value)
                return [value.__name__]
            case type():
                return self._list_class_parts(value)
        return self._list_instance_parts(value)

    def _list_instance_parts(self, value: Any) -> list[Any]:
        owner = type(value)
        if owner.__module__.startswith("jaxals.") and not isinstance(value, tuple):
            return [owner, get_attributes(value)]
        is_library = self._is_library(_get_module_name(owner))
        if is_library and hasattr(value, "__wrapped__"):
            return [value.__wrapped__]
        if is_library and callable(value) and hasattr(value, "__name__"):
            return [value.__name__, getattr(value, "__self__", None)]
        is_foreign = self._is_portable and _is_installed(owner.__module__.partition(".")[0])
        if is_foreign and not isinstance(value, tuple):
            return []
        # Pickling reaches slots, the items of containers and the state that built-in types hide.
        try:
            reduced = list(value.__reduce_ex__(4))
        except Exception:
            return self._reject()
        reduced[3:5] = [list(items or ()) for items in reduced[3:5]]
        attributes = getattr(value, "__dict__", None)
        if self._is_portable and reduced[2:3] and isinstance(reduced[2], dict | None):
            reduced[2] = attributes = get_attributes(value)
        return [owner, *reduced[1:], attributes]

    def _list_class_parts(self, owner: type) -> list[Any]:
        if not self._is_library(_get_module_name(owner)):
            # A machine's constructor has run by now, and may well have read a file.
            has_run = ("__init__", "__post_init__") * hasattr(owner, "language")
            members = {
                name: member
                for name, member in vars(owner).items()
                if name not in has_run and _is_user_member(name, member)
            }
            return [*owner.__bases__, members]
        if self._is_portable:
            return [owner.__name__]
        # A caller may have patched a method of a built-in machine.
        patches = [
            (name, member)
            for base in owner.__mro__[:-1] * owner.__module__.startswith("jaxals.")
            for name, member in vars(base).items()
            if type(member) is FunctionType
            and name[:2] != "__"
            and not member.__globals__.get("__name__", "").startswith(("jaxals.", "collections"))
        ]
        return [owner.__module__, owner.__qualname__, *patches]

    def _list_function_parts(self, function: FunctionType) -> list[Any]:
        try:
            closure = [cell.cell_contents for cell in function.__closure__ or ()]
        except ValueError:
            closure = self._reject()
        scope = function.__globals__
        if self._is_library(scope.get("__name__")):
            if self._is_portable:
                return [getattr(function, "__wrapped__", function.__name__)]
            return [function.__module__, function.__qualname__, *closure]
        digest, names, global_names, imports = _inspect_code(function.__code__)
        self._names |= names
        if (global_names & _IMPURE_BUILTINS) - scope.keys() or not imports <= _PURE_PACKAGES:
            self._reject()
        used = {name: scope[name] for name in sorted(global_names & scope.keys())}
        defaults = function.__defaults__, function.__kwdefaults__, vars(function)
        return [digest, *defaults, *closure, used]


def _is_user_member(name: str, member: Any) -> bool:
    """False for what Python, `dataclass`, `NamedTuple` and `Enum` add to a class."""
    if name.startswith("__") and name.endswith("__"):
        is_method = isinstance(member, FunctionType | classmethod | staticmethod)
        return is_method and name not in _IGNORED_METHODS
    is_field = isinstance(member, MemberDescriptorType) or type(member).__name__ == "_tuplegetter"
    return not (is_field or name == "_abc_impl" or name[0] == name[-1] == "_")


def _get_module_name(owner: type) -> str:
    """A class that a factory such as `type` has made claims to be from the factory's module."""
    name = owner.__module__
    is_from_factory = name in ("abc", "collections", "dataclasses", "enum", "types") and (
        owner is not getattr(sys.modules[name], owner.__name__, None)
    )
    return "__main__" if is_from_factory else name


def _is_installed(package: str) -> bool:
    path = getattr(sys.modules.get(package), "__file__", None) or ""
    return "site-packages" in path or "dist-packages" in path


@lru_cache(maxsize=4096)
def _inspect_code(code: CodeType) -> tuple[str, frozenset[str], frozenset[str], frozenset[str]]:
    """A digest of the code, all its names, the globals it reads and the packages it imports."""
    names, global_names, imports = set(code.co_names), set[str](), set[str]()
    for instruction in dis.get_instructions(code):
        if instruction.opname == "IMPORT_NAME":
            imports.add(instruction.argval.partition(".")[0])
        elif instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            global_names.add(instruction.argval)
    constants = list(code.co_consts)
    for index, constant in enumerate(constants):
        if isinstance(constant, CodeType):
            constants[index], *nested = _inspect_code(constant)
            for ours, theirs in zip((names, global_names, imports), nested, strict=True):
                ours |= theirs
    parts = code.co_code, code.co_exceptiontable, code.co_names, constants
    return digest_user_code(parts), frozenset(names), frozenset(global_names), frozenset(imports)
