"""The manifest: what a run's trials were measured on, and what vouches for their tables."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from hypotest.plan.formats import FORMAT
from hypotest.spec.flaws import Flaw
from hypotest.spec.wording import named


@dataclass(frozen=True, kw_only=True)
class ModelRecord:
    """What one model's networks were given, and what they were."""

    data: str
    shape: tuple[int, ...]
    classes: int
    examples: dict[str, int]
    """The size of each split, as `Selection.applied_to` spells it out."""
    mean: tuple[float, ...]
    std: tuple[float, ...]
    weights: dict[int, str]
    revision: str = ""
    """The commit of a model from the Hugging Face Hub."""
    noun: str = ""
    """What an example is. Where it is not recorded, the shape tells."""
    guessing: dict[str, float] = field(default_factory=dict)
    """The share of each split's largest class."""
    names: tuple[str, ...] = ()
    """The names of the classes, by label, where the data names them."""
    notes: tuple[str, ...] = ()
    """What was done to the data while it was read."""
    cautions: tuple[str, ...] = ()
    """Notes about the network or its checkpoint."""

    @property
    def example(self) -> str:
        return self.noun or ("image" if len(self.shape) == 3 else "example")


@dataclass(frozen=True, kw_only=True)
class TableRecord:
    """What became of an outside table's rows: left out by `where`, naming no trial, or merged away as repeats."""

    files: int = 1
    rows: int
    filtered: int
    unplaced: int
    merged: int
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Manifest:
    format: int = FORMAT
    run: str
    """The hash of the lock's entry for the run."""
    expected: tuple[tuple[str, str, str, tuple[int, ...]], ...]
    """Model, condition, measure and seeds."""
    models: dict[str, ModelRecord] = field(default_factory=dict)
    table: TableRecord | None = None
    flaws: tuple[Flaw, ...] = ()
    """The flaws that only the data, the networks or the table's file could show."""
    gaps: tuple[tuple[str, str, str, int, str], ...] = ()
    """Trials that are missing, each with a sentence on why, where that is known."""
    clustered: tuple[tuple[str, str, str], ...] = ()
    """The cells in which some examples are copies of others. Copies share a block, and count as one cluster."""
    device: str | None = None
    versions: dict[str, str] = field(default_factory=dict)
    digest: str = ""
    """The digest of the tables as the run wrote them."""
    fingerprints: tuple[str, ...] = ()
    """For each of `expected`, a short checksum of each seed's trial. They tell which trial changed, if one did."""


def model_warnings(cautions: Mapping[str, Iterable[str]]) -> list[str]:
    """Warnings from each model's cautions. One that several models have is told once."""
    having: dict[str, list[str]] = {}
    for model, texts in cautions.items():
        for text in texts:
            having.setdefault(text, []).append(f'"{model}"')
    return [f"{named('Model', models, 6)}: {text}" for text, models in having.items()]
