"""Define `hypotest compare`.

Most of its flags are the keys of a plan, as `hypotest.spec.compare_options` lists them. They are added to the
function's signature below, from which Typer builds the command.
"""

import gc
import inspect
import re
import shlex
import typing
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from hypotest.cli.gate import JsonOption, RequireOption, enforce_requirement, print_json
from hypotest.spec.compare_options import CompareOption, get_compare_options, to_flag
from hypotest.spec.errors import InputError

_ALLOCATIONS_BETWEEN_COLLECTIONS = 50_000
_FIRST_FLAGS = ("model", "measure", "seed", "task", "example", "where", "margin", "paired")
"""The keys that most comparisons need, which `--help` lists before the others."""


def compare(
    results: Annotated[
        list[str],
        typer.Argument(
            metavar="RESULTS...",
            help='A file, or a pattern in quotes such as "runs/{model}/seed{seed}.json". If you list several files, '
            'the part in which their paths differ becomes the column "file".',
            show_default=False,
        ),
    ],
    predict: Annotated[
        list[str] | None,
        typer.Option(
            metavar="PREDICTION",
            help='What to test, such as "ours > base". May be repeated. Without it, all methods are compared.',
        ),
    ] = None,
    *,
    lower_is_better: Annotated[
        bool | None,
        typer.Option(
            "--lower-is-better/--higher-is-better",
            help="Which values the table of results highlights. The default is the lowest for a metric such as rmse "
            "and for a name such as loss or error, and otherwise the highest.",
            show_default=False,
        ),
    ] = None,
    latex: Annotated[bool, typer.Option("--latex", help="Print the table of results as LaTeX.")] = False,
    markdown: Annotated[bool, typer.Option("--markdown", help="Print the table of results as Markdown.")] = False,
    json: JsonOption = False,
    require: RequireOption = None,
    pdf: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the full report to this file.")] = None,
    save: Annotated[
        Path | None, typer.Option(metavar="PLAN", help="Write the plan to this file, to start a preregistered study.")
    ] = None,
    **flags: Any,
) -> None:
    """Test a prediction about existing results, or compare all their methods, without a plan.

    Most options are the keys of a plan with a table. Write a list as a,b,c and a mapping as KEY=VALUE,KEY=VALUE, or
    repeat the option. --where also takes COLUMN!=VALUE.
    """
    # Most of a comparison's time goes into imports, during which the garbage collector would run often and in vain.
    gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)

    from hypotest.study.comparison.errors import CompareCall
    from hypotest.study.comparison.judging import run_comparison

    if latex + markdown + json > 1:
        raise InputError("--latex, --markdown and --json exclude each other.", "Give one.", code="conflicting_options")
    if require and not predict:
        remedy = 'Say what must be supported, as in --predict "new > old - 0.01".'
        raise InputError("--require needs a prediction.", remedy, code="require_needs_prediction")
    passed_flags = {name: value for name, value in flags.items() if value not in (None, [], ())}
    options = {name: _parse_flag(name, value) for name, value in passed_flags.items()}
    # Add the flags that are not keys of a plan, so that error messages can quote the whole command.
    non_plan_flags = {"require": require, "pdf": pdf, "save": save}
    passed_flags |= {"predict": predict or []} | {name: [str(value)] for name, value in non_plan_flags.items() if value}
    passed_flags |= {
        name: True for name, is_set in {"json": json, "latex": latex, "markdown": markdown}.items() if is_set
    }
    if lower_is_better is not None:
        passed_flags["lower_is_better" if lower_is_better else "higher_is_better"] = True
    call = CompareCall(options, command=_rebuild_command(results, passed_flags))
    result = run_comparison(results, predict or (), call, lower_is_better=lower_is_better, pdf=pdf, save=save)
    if json:
        print_json(result.verdicts, result.warnings)
    elif latex or markdown:
        typer.echo(result.to_latex() if latex else result.to_markdown(), nl=False)
        invalid = [
            f'"{hypothesis.name}" is invalid. {hypothesis.reasons[0]}'
            for hypothesis in result.verdicts
            if hypothesis.verdict == "invalid"
        ]
        for warning in (*invalid, *result.warnings):
            typer.echo(f"Warning: {warning}", err=True)
    else:
        typer.echo(str(result))
    if pdf:
        typer.echo(f"Report: {pdf}", err=True)
    if save:
        typer.echo(f"Wrote {save}. Its first lines say how to turn it into a preregistered study.", err=True)
    enforce_requirement(require, result.verdicts)


def _parse_flag(name: str, flag_value: bool | list[str]) -> Any:
    """Convert the texts that a flag was given to the value that a plan would have. The plan's reader validates it."""
    if isinstance(flag_value, bool):
        return flag_value
    option = get_compare_options()[name]
    # `option.types` lists the Python types that the key accepts in a plan, such as `(int, str)`.
    takes_only_mappings = option.accepts_mapping and len(option.types) == 1
    if takes_only_mappings or (option.accepts_mapping and "=" in flag_value[0]):
        return _parse_mapping(name, flag_value)
    if option.accepts_list:
        parse_item = str if tuple[str, ...] in option.types else _parse_number
        items = [parse_item(item.strip()) for text in flag_value for item in text.split(",")]
        return items[0] if len(items) == 1 else items
    if len(flag_value) > 1:
        raise InputError(f"{to_flag(name)} is given more than once.", "Give it once.", code="option_given_twice")
    return flag_value[0] if option.types == (str,) else _parse_number(flag_value[0])


def _parse_mapping(name: str, texts: Sequence[str]) -> dict[str, Any]:
    """Parse `KEY=VALUE` pairs. A repeated key gets a list of values, and `KEY!=VALUE` gives `{not: VALUE}`."""
    values_by_key: dict[str, list[Any]] = {}
    is_negated: dict[str, bool] = {}
    for text in texts:
        # A comma separates pairs only if all its pieces are pairs, so that a value may contain commas.
        pieces = text.split(",")
        for pair in pieces if all("=" in piece for piece in pieces) else [text]:
            match = re.fullmatch(r"(?P<key>[^=]+?)(?P<negation>!?)=(?P<value>.*)", pair)
            if not match:
                remedy = f"Write it as {to_flag(name)} KEY=VALUE."
                raise InputError(f'{to_flag(name)} cannot read "{pair}".', remedy, code="not_a_mapping")
            key = match["key"].strip()
            if is_negated.setdefault(key, bool(match["negation"])) != bool(match["negation"]):
                problem = f'{to_flag(name)} has both "=" and "!=" for "{key}".'
                raise InputError(problem, "Use only one of the two.", code="conflicting_options")
            values_by_key.setdefault(key, []).append(_parse_number(match["value"].strip()))
    mapping = {}
    for key, values in values_by_key.items():
        value = values[0] if len(values) == 1 else values
        mapping[key] = {"not": value} if is_negated[key] else value
    return mapping


def _parse_number(text: str) -> int | float | str:
    """Return the number that the text spells, as a plan would read it without quotes, or else the text."""
    if re.fullmatch(r"-?(0|[1-9][0-9]*)", text):
        return int(text)
    return float(text) if re.fullmatch(r"-?[0-9]*\.[0-9]+([eE][-+]?[0-9]+)?|-?[0-9]+[eE]-[0-9]+", text) else text


def _rebuild_command(results: Sequence[str], flags: dict[str, bool | list[str]]) -> str:
    """Return the command that was run. An error message can then suggest it again with the missing flags added."""
    words = ["hypotest", "compare", *results]
    for name, flag_value in flags.items():
        if isinstance(flag_value, bool):
            words.append(to_flag(name) if flag_value else _negated_flag(name))
        else:
            words += [word for text in flag_value for word in (to_flag(name), text)]
    return shlex.join(words)


def _negated_flag(name: str) -> str:
    return "--unpaired" if name == "paired" else to_flag(f"no_{name}")


def _declare_flag(name: str, option: CompareOption) -> inspect.Parameter:
    """Return the parameter from which Typer makes the flag for one key of a plan."""
    help_text = f"{option.description}."
    annotation: Any
    if option.types == (bool,):
        flags = f"{to_flag(name)}/{_negated_flag(name)}"
        annotation = Annotated[bool | None, typer.Option(flags, help=help_text, show_default=False)]
    else:
        # Every flag collects a list, so that a repeated one is never silently overridden.
        declaration = typer.Option(to_flag(name), metavar=_choose_metavar(option), help=help_text)
        annotation = Annotated[list[str] | None, declaration]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def _choose_metavar(option: CompareOption) -> str:
    """Return what `--help` shows in place of a flag's value."""
    if option.accepts_list:
        return "LIST"
    names: list[str] = []
    for value_type in option.types:
        if typing.get_origin(value_type) is Literal:
            names += map(str, typing.get_args(value_type))
        else:
            names.append({str: "TEXT", int: "N", float: "X"}.get(value_type, "KEY=VALUE"))
    return "|".join(names)


def _add_plan_keys_to_signature() -> None:
    """Replace `**flags` in the signature of `compare` by one parameter for each key of a plan."""
    options = get_compare_options()
    results, predict, *non_plan_flags, _ = inspect.signature(compare).parameters.values()
    first = [_declare_flag(name, options[name]) for name in _FIRST_FLAGS]
    others = [_declare_flag(name, option) for name, option in options.items() if name not in _FIRST_FLAGS]
    parameters = [results, predict, *first, *non_plan_flags, *others]
    compare.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    compare.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}


_add_plan_keys_to_signature()
