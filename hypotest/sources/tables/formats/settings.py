"""Read the settings file that lies beside each result file, such as Hydra's `.hydra/config.yaml`.

The plan's `beside` option gives the path of the settings file, relative to the folder of the result file.

Each result file has its own settings. They become further columns, with the same entry in all of that file's rows.
Nested keys are joined with dots, as in `model.name`.
"""

import itertools
import warnings
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path

from ruamel.yaml import YAML
from ruamel.yaml.error import ReusedAnchorWarning, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, SequenceNode

from hypotest.files import decode_text, read_limited
from hypotest.plan.patterns import FileMatch
from hypotest.sources.tables.formats.file_names import settings_path
from hypotest.sources.tables.formats.records import JsonPairs, flatten_object, parse_json_objects
from hypotest.sources.tables.formats.sheets import ReadOptions, header_key
from hypotest.spec.errors import InputError

Settings = dict[str, str]
"""The text of each setting, by its dotted key."""

_MAX_FILE_BYTES = 10_000_000
_MAX_YAML_VALUES = 200_000
"""A limit on the values in a YAML file, whose aliases can make a short file expand without bound."""
_REMEDY = 'Set "beside" to a YAML or JSON file of settings. Its path starts at the folder of each result file.'


def read_settings(result_file: Path, beside: str, options: ReadOptions) -> Settings:
    """Return the settings that belong to a result file.

    Raises:
        InputError: If the settings file is absent or invalid, or if a setting that the plan uses has no value yet.
    """
    path = settings_path(result_file, beside)
    try:
        text = decode_text(read_limited(path, _MAX_FILE_BYTES, "a file of settings", _REMEDY))
    except OSError as error:
        problem = f"the settings of {result_file} cannot be read from {path}: {error.strerror}."
        raise InputError(problem, _REMEDY, code="settings_not_found", where=("beside",)) from None
    if path.suffix.lower() == ".json":
        documents: list[object] = [document for _, document in parse_json_objects(path, text)]
    else:
        documents = _parse_yaml(path, text)
    if len(documents) != 1 or not isinstance(documents[0], JsonPairs):
        problem = "this file does not hold a single mapping of keys to values."
        raise InputError(problem, _REMEDY, code="invalid_settings", file=path)
    fields = flatten_object(path, line=1, json_object=documents[0], should_keep=lambda name: True)
    settings = {key: (value or "").strip() for key, value in fields.items()}
    for key, value in settings.items():
        is_unresolved_and_used_by_plan = "${" in value and options.matches(key)
        if is_unresolved_and_used_by_plan:
            problem = f'the setting "{key}" is "{value}", a reference that Hydra resolves only while the program runs.'
            remedy = "In the plan, name the key that it refers to instead."
            raise InputError(problem, remedy, code="unresolved_setting", file=path)
    return settings


def choose_setting_columns(
    settings_by_file: Mapping[int, Settings],
    files: Sequence[FileMatch],
    existing_headers: Sequence[str],
    options: ReadOptions,
) -> dict[str, str]:
    """Choose the settings that become columns, and return a mapping from each column's header to the setting's key.

    These are the settings that the plan names, and those that differ between files which the plan does not tell apart.
    The latter let hypotest detect that runs with different settings, such as learning rates, would be mistaken for
    repetitions of one configuration. All other settings are left out, so they cannot be mistaken for results or reach a
    report. The keys of `settings_by_file` are indices into `files`.

    A column's header is normally the setting's key. If that is among the result files' `existing_headers`, or is the
    name of a column of results, the header is "KEY in the settings" instead.
    """
    normalized_headers = set(map(header_key, existing_headers))
    # `options.matches` accepts any name that the plan may use. This accepts only the names of columns of results.
    result_column_matcher = ReadOptions(column_names={"value", *options.conditions_and_measures})
    header_by_key = {
        key: f"{key} in the settings"
        if header_key(key) in normalized_headers or result_column_matcher.matches(key)
        else key
        for key in dict.fromkeys(itertools.chain.from_iterable(settings_by_file.values()))
    }
    named_keys = [key for key, header in header_by_key.items() if options.matches(header)]
    # Files are in the same group if they agree in everything that the plan names, so that it cannot tell them apart.
    settings_by_group: dict[Hashable, list[Settings]] = defaultdict(list)
    for index, settings in settings_by_file.items():
        # A capture is the part of a file's path that a placeholder matched, such as `{seed}` in "runs/{seed}.csv".
        named_captures = [value for name, value in files[index].captures.items() if options.matches(name)]
        settings_by_group[*named_captures, *map(settings.get, named_keys)].append(settings)

    def differs_within_a_group(key: str) -> bool:
        return any(len({settings.get(key) for settings in group}) > 1 for group in settings_by_group.values())

    return {header: key for key, header in header_by_key.items() if key in named_keys or differs_within_a_group(key)}


def _parse_yaml(path: Path, text: str) -> list[object]:
    """Return the documents of a YAML text in the form of parsed JSON, with every scalar as it is written.

    Only the syntax is parsed. Lightning writes tags such as `!!python/object`, and no object is ever built from them.
    """
    value_counter = itertools.count()

    def convert(node: Node, ancestors: tuple[Node, ...]) -> object:
        if next(value_counter) > _MAX_YAML_VALUES:
            raise InputError("this file has too many settings.", _REMEDY, code="invalid_settings", file=path)
        if node in ancestors:  # A Python object may refer to the object that contains it.
            return None
        if isinstance(node, SequenceNode):
            return [convert(item, (*ancestors, node)) for item in node.value]
        if isinstance(node, MappingNode):
            pairs = [(str(key.value), convert(value, (*ancestors, node))) for key, value in node.value]
            return _apply_merge_keys(pairs)
        return None if node.tag == "tag:yaml.org,2002:null" else node.value

    try:
        with warnings.catch_warnings(action="ignore", category=ReusedAnchorWarning):
            return [convert(node, ancestors=()) for node in YAML(typ="safe", pure=True).compose_all(text)]
    except (YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        line = mark.line + 1 if mark else None
        raise InputError("this is not valid YAML.", _REMEDY, code="invalid_settings", file=path, line=line) from None


def _apply_merge_keys(pairs: Sequence[tuple[str, object]]) -> JsonPairs:
    """Replace YAML's key `<<` by the keys of the mappings that it refers to. The mapping's own keys take precedence."""
    merged = JsonPairs((key, value) for key, value in pairs if key != "<<")
    for key, value in pairs:
        if key == "<<" and isinstance(value, list):
            for defaults in [value] if isinstance(value, JsonPairs) else value:
                if isinstance(defaults, JsonPairs):
                    present_keys = dict(merged)
                    merged.extend(pair for pair in defaults if pair[0] not in present_keys)
    return merged
