"""The Python objects that pass between `hypotest.measure` and the torch code, and their placeholders in its plan.

A plan names files, so the plan of such a call has a placeholder wherever a file would be. Each placeholder is written
so that the plan's reader accepts it, for example as `FILE.py:FUNCTION` where a function is expected. It contains
`MARKER`, so that it can be removed from messages.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from hypotest.plan.catalog import Cell
from hypotest.spec.data import HUB_PREFIX

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

MARKER = "<in memory>"
MODEL_NAME = "module"
"""The name of the plan's only model."""
# The placeholders for the plan's keys `architecture` and `checkpoint`, and for `function`, `path` and `tokenizer` under
# `data`.
ARCHITECTURE = f"{MARKER}.py:module"
CHECKPOINT = f"{MARKER}module"
DATA_FUNCTION = f"{MARKER}.py:data"
TEXT_TABLE = f"{MARKER}data"
TOKENIZER = f"{HUB_PREFIX}{MARKER}tokenizer"


@dataclass(frozen=True)
class InMemoryObjects:
    """The arguments of `hypotest.measure` that cannot be written in a plan.

    Attributes:
        module: The torch module.
        data: The examples to score.
        train: The training examples, or None.
        tokenizer: The tokenizer, if the examples are texts.
        data_options: The keys of a plan's `data` that the caller gave, as opposed to those that were filled in.
        functions: The user's functions, by their placeholders.
        vectors: The vectors of directions, by their placeholders.
    """

    module: Any
    data: Any
    train: Any
    tokenizer: Any
    data_options: Mapping[str, Any]
    functions: dict[str, Callable[..., Any]] = field(default_factory=dict)
    vectors: dict[str, Any] = field(default_factory=dict)

    @property
    def listed_clusters(self) -> Any:
        """The cluster of each example in `data`, if the caller listed them instead of naming a column."""
        clusters = self.data_options.get("cluster")
        return None if isinstance(clusters, str) else clusters

    def add_function(self, function: Callable[..., Any]) -> str:
        """Keep a function, and return its placeholder, which has the form `file.py:function`.

        The placeholder ends in the function's own name, because the random numbers that a transform gets depend on the
        name of its function.
        """
        for placeholder, known_function in self.functions.items():
            if known_function is function:
                return placeholder
        placeholder = f"{MARKER}{len(self.functions)}.py:{get_function_name(function)}"
        self.functions[placeholder] = function
        return placeholder

    def add_vector(self, vector: Any) -> str:
        """Keep a vector, and return its placeholder, which takes the place of a file's path."""
        placeholder = f"{MARKER}vector {len(self.vectors) + 1}"
        self.vectors[placeholder] = vector
        return placeholder


@dataclass(frozen=True)
class InMemoryTrial:
    """The result of one cell for one seed.

    Attributes:
        cell: The model, condition and measure.
        seed: The seed.
        value: The value.
        scores: The score of each example, or None if the measure has none.
        is_mean_of_scores: Whether `value` is the plain mean of `scores`.
        examples: The position of each scored example in the data.
        clusters: A number for each scored example, which is equal for examples that are not independent.
    """

    cell: Cell
    seed: int
    value: float
    scores: "NDArray[np.float64] | None"
    is_mean_of_scores: bool
    examples: "NDArray[np.int64]"
    clusters: "NDArray[np.int64]"


def get_function_name(function: Callable[..., Any]) -> str:
    """Return the name of a function, of the function in a `functools.partial`, or of a callable object's class."""
    function = getattr(function, "func", function)  # A `functools.partial` keeps its function in `func`.
    name = str(getattr(function, "__name__", type(function).__name__)).strip("<>")  # A lambda is called "<lambda>".
    return name if name.isidentifier() else "function"


def remove_placeholders(text: str) -> str:
    """Replace each placeholder in a message by the name of the argument or function that it stands for."""
    text = re.sub(rf"(?:the test split|the data) of {DATA_FUNCTION}", "data", text)
    text = text.replace(f"the train split of {DATA_FUNCTION}", "train")
    text = text.replace(ARCHITECTURE, "the module").replace(TOKENIZER, "the tokenizer")
    return re.sub(rf"{MARKER}(\d*\.py:)?", "", text)
