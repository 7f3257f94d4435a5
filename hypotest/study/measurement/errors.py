"""Reword errors and notes so that they refer to the arguments of `hypotest.measure`, and not to a plan.

`measure` writes a plan internally, which its caller never sees. That plan has placeholders instead of file paths, which
stand for the caller's Python objects.
"""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from hypotest.sources.networks.in_memory_objects import MODEL_NAME, remove_placeholders
from hypotest.spec.errors import InputError, RunError
from hypotest.spec.notes import Note
from hypotest.study.measurement.plan_text import DATA_KEYS

_EXAMPLES_REMEDY = "Pass a pair (inputs, labels) of tensors or arrays, or a Dataset whose items are (input, label)."
_REMEDIES_BY_CODE = {
    "invalid_seeds": "Pass a whole number from 0 up, or several as in seed=range(10).",
    "no_training_split": 'Pass training examples as train=, or use another split, as with "from": "test".',
    "clusters_with_adaptation": "Keep one example of each cluster, or leave out cluster=.",
    "no_columns_to_choose": "For tensors or a Dataset, pass the name of each example's cluster, as in cluster=[...].",
    "label_leak": 'Measure the same probe after the step {"shuffle": "images"} too, in a second entry of conditions. '
    'It scores at chance there if no label leaks. If a leak is intended, pass accept="label_leak".',
    "several_steps_in_entry": "Pass the steps as a list of dicts.",
    **dict.fromkeys(("direction_not_numbers", "direction_not_a_vector"), "Pass one tensor of the shape (channels,)."),
    "loader_changes_data": "Pass the Dataset itself, or a Subset of it.",
    "random_dataset": "Remove the random transforms from the Dataset.",
    **dict.fromkeys(("invalid_dataset_item", "invalid_image_type", "empty_data"), _EXAMPLES_REMEDY),
}
"""A new remedy for each error code whose usual remedy refers to a plan's files or sections."""

_REPLACEMENTS = (
    (rf'^[Mm]odel "{MODEL_NAME}": ', ""),
    (rf'the data (of model "{MODEL_NAME}" )?has "test_share: 1"', "train is not given"),
    (r"the vector in vector \d+", "the vector"),  # "vector 1" is the placeholder that stands for a file's path.
    (r'"data" of the plan', "the call"),
    (rf'\b[Mm]odel "{MODEL_NAME}"', "the module"),
    (r'show entry "measure"', "the call"),  # The internal plan has one `show` entry, whose name is "measure".
    (r"\bthe plan\b", "the call"),
    (r"\bThe plan\b", "The call"),
    (r"the folder that contains the call", "the current folder"),
    (r"Its test split is a copy of its training split", "data is the same as train"),
    (r'Set "features:" in the model', "Set features="),
    (r"--device cpu", 'device="cpu"'),
    (r"Name the (\w+) in the call with data: \{.*, (\w+): (\w+)\}", r'Name the \1 with \2="\3"'),
    (r"Write data: \{path: FILE, .*", "Name one or two columns as text=, and leave out normalize=."),
    (r'text data needs a "path" and', "text data needs"),
    # The advice to set the plan's data option "labels_of" is dropped.
    (r' For a language model that is not pretrained, add "labels_of".*', ""),
    (r"Use a pretrained language model with data: .*", "Pass a causal language model, texts and tokenizer=."),
    (r" in the file instead", " instead"),
    (r'Under "data", add', "Add"),
    (r' under "data"| to the data( options)?(?=[.,])', ""),
    (r"For your own \w+, write file\.py:function", r"Or pass your own function"),
    (r'"?file\.py:function"?', "FUNCTION"),  # In the message, this word stands for the caller's own function.
    (r'Write "key: value" pairs .*?\.\.\.\}\.', "Pass a dict."),
    (r" Otherwise read the data from a file of texts: .*", " Otherwise pass rows that have this column."),
    (r'add "accept: \[(\w+)\]"', r'pass accept="\1"'),
)
"""Patterns for the phrases that refer to a plan, and what replaces each, in order."""

_DATA_KEY_IN_YAML = re.compile(rf'"(measure|{"|".join(DATA_KEYS)}): ([^"]+)"')
_MAPPING_IN_YAML = re.compile(r"\{\w+: (?:[^{}]|\{[^{}]*\})*\}")

_UNINFORMATIVE_NOTES = {
    "all_examples_tested",
    "already_normalized",
    "duplicates_clustered",
    "examples_clustered",
    "inputs_as_given",
    "values_not_scaled",
}
"""The codes of the notes that only repeat what the caller asked for, or that concern hypothesis testing.

`measure` tests no hypothesis.
"""


@contextmanager
def errors_in_terms_of_arguments() -> Iterator[None]:
    """Reword errors raised inside this context, so that they mention neither the internal plan nor its placeholders."""
    try:
        yield
    except InputError as error:
        remedy = _REMEDIES_BY_CODE.get(error.code) or _to_python_syntax(_reword(error.remedy))
        # The cause is kept, because it has the traceback of an exception in the user's own code.
        raise InputError(_reword(error.problem), remedy, code=error.code) from error.__cause__
    except RunError as error:
        if error.code != "out_of_memory":
            raise
        message = "The device ran out of memory. Free some memory, or choose another with device=."
        raise RunError(message, code=error.code) from error.__cause__


def reword_notes(notes: Iterable[Note]) -> list[Note]:
    """Return the notes that tell the caller something, each once and in terms of the arguments."""
    informative = (note for note in notes if note.code not in _UNINFORMATIVE_NOTES)
    return list(dict.fromkeys(Note(note.code, _to_python_syntax(_reword(note))) for note in informative))


def _reword(text: str) -> str:
    text = remove_placeholders(text)
    for pattern, replacement in _REPLACEMENTS:
        text = re.sub(pattern, replacement, text)
    return text


def _to_python_syntax(text: str) -> str:
    """Rewrite the YAML snippets in a message as Python.

    A quoted `key: value` becomes `key=value` if `measure` has that keyword argument. A YAML mapping becomes a dict.
    """
    text = _DATA_KEY_IN_YAML.sub(lambda match: f"{match[1]}={_to_python_literal(match[2])}", text)
    return _MAPPING_IN_YAML.sub(lambda match: _to_python_literal(match[0]), text)


def _to_python_literal(yaml_text: str) -> str:
    """Return a YAML value as Python source text, or unchanged if it cannot be converted.

    The placeholders `...` and `FUNCTION` are left without quotation marks.
    """
    try:
        literal = json.dumps(YAML(typ="safe", pure=True).load(yaml_text), ensure_ascii=False)
    except (YAMLError, TypeError):
        return yaml_text
    python_by_json = {'"..."': "...", '"FUNCTION"': "FUNCTION", "true": "True", "false": "False", "null": "None"}
    # A string is matched as a whole, so that the words inside it stay as they are.
    return re.sub(r'"(?:[^"\\]|\\.)*"|\w+', lambda token: python_by_json.get(token[0], token[0]), literal)
