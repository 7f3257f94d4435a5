"""Options of temperature scaling (Guo et al., 2017)."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Self

from hypotest.spec.conditions.base import Step
from hypotest.spec.kinds import SplitLookup
from hypotest.spec.notes import Note
from hypotest.spec.options import Options, option


@dataclass(frozen=True, kw_only=True)
class HeldOutSplit(Options):
    """The held-out split on which the temperature is fitted."""

    from_: str = option(
        "The split on which the temperature is fitted. It should not overlap the split that is scored", min_length=1
    )


@dataclass(frozen=True, kw_only=True)
class Temperature(Step):
    """Temperature scaling: divides the logits by the temperature that maximises the likelihood of a held-out split."""

    temperature: HeldOutSplit = option("The held-out split on which the temperature is fitted, as {from: SPLIT}")

    selector_key = "temperature"  # The key with which a plan writes this step.
    modified_part = "outputs"  # The step changes the network's outputs, and leaves the network itself as it is.
    is_random = False

    @property
    def splits(self) -> tuple[str, ...]:
        return (self.temperature.from_,)

    def canonicalize(self, resolve_split: SplitLookup) -> Self:
        """Return the step with its split under its canonical name. An unknown split is reported at its plan key."""
        key_path = ("temperature", "from")
        return replace(self, temperature=HeldOutSplit(from_=resolve_split(self.temperature.from_, *key_path)))

    def find_notes(
        self,
        condition_name: str,
        model_name: str,
        split_sizes: Mapping[str, int],
        class_count: int,
        has_missing_values: bool,
    ) -> Iterator[Note]:
        """Yield a note for the report if some of this step's trials on one model have no value."""
        if has_missing_values:
            yield Note(
                "no_best_temperature",
                f'Some trials under "{condition_name}" have no value. If a network makes no error on the split on '
                "which the temperature is fitted, it has no best temperature. A larger split may help.",
            )

    def describe(self) -> str:
        return (
            "The logits are divided by the positive temperature that maximises the likelihood of the labels of "
            f"{self.temperature.from_}."
        )
