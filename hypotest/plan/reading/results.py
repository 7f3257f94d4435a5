"""The sections of a plan that reads its results from files: a table, or those that its commands write."""

import dataclasses
from collections.abc import Collection
from typing import Any

from hypotest.plan.reading import commands
from hypotest.plan.reading.file import KEY
from hypotest.plan.reading.sections import data_and_seeds, read_section
from hypotest.plan.reading.tables import check_reading, read_table
from hypotest.plan.reading.validation import mapping, validate
from hypotest.spec.analysis import Analysis
from hypotest.spec.commands import Command
from hypotest.spec.errors import InputError, Where, blame
from hypotest.spec.tables import Column, Listed, Table
from hypotest.spec.wording import family_of


def _refuse_lab_sections(values: dict[str, Any], origin: str) -> None:
    for key in ("data", "splits", "conditions"):
        if key in values:
            problem = f'a plan with "{origin}" takes its trials from files, so it has no "{key}".'
            raise InputError(problem, "Remove one of the two.", where=(key, KEY))


def _read_sections(values: dict[str, Any], listed: dict[str, Listed]) -> dict[str, Any]:
    """What the plans share that read their results from files."""
    return {
        "seeds": data_and_seeds(values, "the plan").get("seeds"),
        "listed": listed,
        "columns": read_section(values, "measures", listed, lambda entry, owner: validate(Column, entry, owner)),
    }


def table_sections(values: dict[str, Any], analysis: Analysis, quoted: Collection[Where]) -> dict[str, Any]:
    _refuse_lab_sections(values, "table")
    if "inputs" in values:
        problem = 'a plan with "table" runs nothing, so it has no "inputs".'
        raise InputError(problem, "Remove that key.", where=("inputs", KEY))
    sections = _read_sections(values, read_section(values, "models", (), _listed, keys=("seeds",)))
    with blame("table"):
        table = read_table(values["table"], [where[1:] for where in quoted if where[0] == "table"], '"table"')
        check_reading(table, sections["columns"], analysis)
    return sections | {"table": dataclasses.replace(table, seeds_are_counted=_counts_seeds(values))}


def _counts_seeds(values: dict[str, Any]) -> bool:
    """Return whether the plan gives seeds, and only ever as a count."""
    entries = [values, *(entry for entry in (values.get("models") or {}).values() if entry)]
    given = [entry["seeds"] for entry in entries if "seeds" in entry]
    return bool(given) and not any(isinstance(seeds, list | dict) for seeds in given)


def command_sections(values: dict[str, Any], analysis: Analysis, quoted: Collection[Where]) -> dict[str, Any]:
    inner = [where[3:] for where in quoted if where[2:3] == ("results",)]

    def build(entry: dict[str, Any], owner: str) -> tuple[Command, Table, Listed]:
        for key in (key for key in ("command", "results") if not entry.get(key)):
            remedy = 'Where commands write the results, each model has "command" and "results". '
            remedy += 'For hypotest to measure the networks, give each "architecture" and "checkpoint" in its place.'
            raise InputError(f'{owner} lacks "{key}".', remedy, where=())
        mapping(entry, (*commands.KEYS, "results", "seeds"), owner)
        with blame("results"):
            results = read_table(entry["results"], inner, f'"results" of {owner}')
            for role in (role for role in ("model", "seed") if getattr(results, role)):
                raise InputError(f"hypotest knows the {role} of each run.", f'Remove "{role}".', where=(role,))
        command, unused = commands.read_command(entry, results.path, owner)
        commands.refuse_unused(unused, owner)
        if not ({"seeds"} & {*entry, *values} or results.example or "{example}" in str(values.get("measures"))):
            raise InputError(f"{owner} has no seeds.", 'Add "seeds: 10" to the plan: the command runs once for each.')
        seeds = (data_and_seeds(values, "the plan") | data_and_seeds(entry, owner)).get("seeds", (0,))
        return command, results, Listed(seeds=seeds)

    models = read_section(values, "models", (), build)
    _refuse_lab_sections(values, "results")
    sections = _read_sections(values, {name: own[2] for name, own in models.items()})
    for name, (_, results, _) in models.items():
        with blame("models", family_of(name), "results"):
            check_reading(results, sections["columns"], analysis)
    for name in (name for name, column in sections["columns"].items() if {"model", "seed"} & {*column.captures}):
        remedy = 'Remove it from "column".'
        raise InputError("hypotest knows the model and seed of each run.", remedy).at("measures", family_of(name))
    parts = {key: {name: own[i] for name, own in models.items()} for i, key in enumerate(("commands", "results"))}
    return sections | parts | {"seeds": None}


def _listed(entry: dict[str, Any], owner: str) -> Listed:
    return Listed(**data_and_seeds(entry, owner))
