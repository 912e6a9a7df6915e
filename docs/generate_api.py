"""Writes docs/api.md from the docstrings of the public names: `python docs/generate_api.py`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import griffe

ROOT = Path(__file__).parent.parent
PAGE = ROOT / "docs/api.md"
MODULES = "jaxals", "jaxals.machines", "jaxals.plots", "jaxals.operators", "jaxals.bits"
INTRODUCTION = """# API reference

Generated from the docstrings by `python docs/generate_api.py`. A machine's overrides of the
`Machine` methods are described once, under `jaxals.Machine`."""
PREFIXES = {griffe.ParameterKind.var_positional: "*", griffe.ParameterKind.var_keyword: "**"}
FIELD_SECTIONS = "parameters", "other parameters", "attributes"

Member = Any  # a griffe object, or an alias that forwards to one


def load_package(search_path: Path = ROOT) -> Member:
    """Parses the source without importing it."""
    return griffe.load(
        "jaxals", search_paths=[search_path], try_relative_path=False, allow_inspection=False
    )


def resolve_export(module: Member, name: str) -> Member:
    member = module.members[name]
    try:
        return member.final_target if member.is_alias else member
    except griffe.AliasResolutionError:
        # griffe does not see constants that are assigned by unpacking a tuple.
        if not name.isupper():
            raise
        return griffe.Attribute(name)


def list_exports(package: Member, module_name: str) -> dict[str, Member]:
    module = package.modules_collection[module_name]
    names = module.exports or [n for n, m in module.members.items() if m.is_public]
    return {f"{module_name}.{name}": resolve_export(module, str(name)) for name in names}


def list_class_members(cls: Member) -> dict[str, Member]:
    """The public methods and properties, without overrides of the two machine protocols."""
    protocols = [base for base in cls.mro() if base.name in ("Machine", "OutputMachine")]
    inherited = {name for base in protocols for name in base.members}
    return {
        name: member
        for name, member in cls.all_members.items()
        if not name.startswith("_") and name not in inherited
    }


def list_parameters(member: Member) -> list[griffe.Parameter]:
    if member.is_attribute:
        return []
    if member.is_class and any(str(base) == "NamedTuple" for base in member.bases):
        fields = (m for m in member.attributes.values() if "property" not in m.labels)
        return [griffe.Parameter(m.name, annotation=m.annotation, default=m.value) for m in fields]
    return [p for p in member.parameters if p.name not in ("self", "cls") and p.name[0] != "_"]


def parse_sections(member: Member) -> list[Any]:
    """For a class, those of its own docstring and then those of its constructor's."""
    owners = [member, member.all_members.get("__init__") if member.is_class else None]
    docstrings = (owner.docstring for owner in owners if owner is not None and owner.docstring)
    return [
        s
        for d in docstrings
        for s in d.parse("google", warnings=False, returns_multiple_items=False)
    ]


def collect_descriptions(member: Member) -> dict[str, str]:
    """By argument or attribute name. A class inherits the descriptions of its arguments."""
    descriptions: dict[str, str] = {}
    arguments = {parameter.name for parameter in list_parameters(member)}
    for owner in [*reversed(member.mro()), member] if member.is_class else [member]:
        if owner.is_class:
            fields = (m for m in owner.attributes.values() if m.docstring and m.name in arguments)
            descriptions |= {field.name: field.docstring.value for field in fields}
        for section in parse_sections(owner):
            for item in section.value if section.kind.value in FIELD_SECTIONS else ():
                name = item.name.lstrip("*")
                if item.description and (owner is member or name in arguments):
                    descriptions[name] = item.description
    return descriptions


def find_undescribed(package: Member, module_names: tuple[str, ...] = MODULES) -> list[str]:
    """One line for each public callable that has arguments without a description."""
    lines = []
    for module_name in module_names:
        for path, export in list_exports(package, module_name).items():
            members = list_class_members(export) if export.is_class else {}
            for name, member in [(path, export), *((f"{path}.{n}", m) for n, m in members.items())]:
                described = collect_descriptions(member)
                if missing := [p.name for p in list_parameters(member) if p.name not in described]:
                    source = member.final_target if member.is_alias else member
                    location = f"{source.relative_package_filepath}:{source.lineno}"
                    lines.append(f"{location}: {name}: {', '.join(missing)}")
    return lines


def format_signature(name: str, member: Member) -> str:
    parts: list[str] = []
    for parameter in list_parameters(member):
        is_keyword_only = parameter.kind == griffe.ParameterKind.keyword_only
        if is_keyword_only and not any(part.startswith("*") for part in parts):
            parts.append("*")
        if parameter.kind in PREFIXES:
            parts.append(PREFIXES[parameter.kind] + parameter.name)
        else:
            parts.append(parameter.name + (f"={parameter.default}" if parameter.default else ""))
    returns = f" -> {member.returns}" if member.is_function and member.returns else ""
    return f"{name}({', '.join(parts)}){returns}" if parts or member.is_function else name


def format_item(label: str, description: str) -> str:
    return f"- {label}: {' '.join(description.split())}".removesuffix(": ")


def format_body(member: Member) -> Iterator[str]:
    """The paragraphs of the docstring, then one list of arguments, results and exceptions."""
    types = {p.name: f" (`{p.annotation}`)" for p in list_parameters(member) if p.annotation}
    described = collect_descriptions(member).items()
    items = [format_item(f"`{name}`{types.get(name, '')}", text) for name, text in described]
    for section in parse_sections(member):
        match section.kind.value:
            case "text":
                yield section.value
            case "admonition":
                yield f"{section.title}:\n\n{section.value.description}"
            case "examples":
                yield from (f"```text\n{text}\n```" for _, text in section.value)
            case "returns" | "yields" as kind:
                # griffe takes a single word before a colon for the value's name.
                texts = (f"{v.name}: {v.description}".removeprefix(": ") for v in section.value)
                items += [format_item(kind.title(), text) for text in texts]
            case "raises":
                items += [
                    format_item(f"Raises `{e.annotation}`", e.description) for e in section.value
                ]
    if items:
        yield "\n".join(items)


def format_attribute(name: str, member: Member) -> str:
    is_constant = name.isupper() and member.value is not None and str(member.value) != name
    label = f"`{name} = {member.value}`" if is_constant else f"`{name}`"
    return format_item(label, member.docstring.value if member.docstring else "")


def format_export(path: str, export: Member) -> Iterator[str]:
    name = path.rpartition(".")[2]
    yield f"### {path}"
    if (signature := format_signature(name, export)) != name:
        yield f"`{signature}`"
    yield from format_body(export)
    members = list_class_members(export) if export.is_class else {}
    described = collect_descriptions(export)
    if attributes := [
        format_attribute(n, m)
        for n, m in members.items()
        if m.is_attribute
        and n not in described
        and (m.docstring or n.isupper() or "property" in m.labels)
    ]:
        yield from ("Other attributes:" if described else "Attributes:", "\n".join(attributes))
    for method_name, member in members.items():
        if member.is_function:
            yield f"**`{format_signature(f'{name}.{method_name}', member)}`**"
            yield from format_body(member)


def format_page(package: Member, module_names: tuple[str, ...] = MODULES) -> str:
    blocks = [INTRODUCTION]
    for module_name in module_names:
        exports = list_exports(package, module_name)
        blocks += [f"## {module_name}", package.modules_collection[module_name].docstring.value]
        if constants := [(p.rpartition(".")[2], m) for p, m in exports.items() if m.is_attribute]:
            blocks.append("\n".join(format_attribute(*constant) for constant in constants))
        for path, export in exports.items():
            if not export.is_attribute:
                blocks += format_export(path, export)
    return "\n\n".join(blocks) + "\n"


if __name__ == "__main__":
    PAGE.write_text(format_page(load_package()), encoding="utf-8")
