"""The names of a plan that runs its own trials, and what each stands for on each network."""

import copy
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from hypotest.plan.catalog import Catalog, Cell
from hypotest.plan.code import CodeFile, pinned
from hypotest.plan.identity import identity
from hypotest.plan.layers import check_patterns, write_out
from hypotest.plan.names import Names, family_of
from hypotest.plan.schema import Plan
from hypotest.plan.splits import Splits
from hypotest.spec.attacks import AnyAttack, Attack
from hypotest.spec.conditions import (
    Condition,
    Corruption,
    HeldOut,
    OnNetwork,
    Relabel,
    Sample,
    Step,
    Swap,
    Temperature,
    composed,
    is_white_box,
    sources,
    steps,
)
from hypotest.spec.data import Data
from hypotest.spec.errors import InputError, listing, suggest
from hypotest.spec.measures import (
    BUILT_IN,
    AnyMeasure,
    ClassOffset,
    Ligs,
    Measure,
    Membership,
    OwnMeasure,
    Predictiveness,
    Probe,
    Span,
    reads_features,
)
from hypotest.spec.models import Model
from hypotest.spec.options import Arguments
from hypotest.spec.splits import ROOTS, Selection
from hypotest.spec.unlearning import Unlearn

Layers = Mapping[str, Sequence[str]]
"""For each model, the names of its layers that hold running statistics, in call order."""

CLEAN_MARK = "`"
"""Marks the names of a cell's clean counterpart. No name in a plan starts with it."""


class LabCatalog(Catalog):
    """The options that it gives out hold no name from the plan: splits are spelled out, and layers listed.

    `contents` holds digests of the files that runs have read, under `Data.source` and `weights_key(...)`. Where
    a digest is known it stands for the path, so that a moved file is the same and a replaced one is not.
    """

    owner = "The plan's"

    def __init__(
        self, plan: Plan, layers: Layers, contents: Mapping[Hashable, str] | None = None, code: Iterable[CodeFile] = ()
    ) -> None:
        self.plan = plan
        self.layers = layers
        self.splits = Splits(plan.splits)
        self._contents = contents or {}
        self._code = {file.path: file.digest + file.revision for file in code}
        # A family takes a built-in measure's name. But in locks whose family sweeps accuracy over train and test, the
        # bare name means the built-in one, and must go on doing so.
        plain = [Measure(measure="accuracy", split=root) for root in ROOTS]
        taken = {
            family_of(name) for name, m in plan.measures.items() if family_of(name) != "accuracy" or m not in plain
        }
        measures = {name: measure for name, measure in BUILT_IN.items() if name not in taken} | plan.measures
        self.measure_options = {name: self._spelled_measure(name, measure) for name, measure in measures.items()}
        self.model_options = {name: self._spelled_model(name, model) for name, model in plan.models.items()}
        self.other_data = other_data(plan)
        self.models = Names(plan.models)
        self.measures = Names(self.measure_options)
        self.measure_options |= {
            CLEAN_MARK + name: Measure(measure="accuracy", split=measure.split)
            for name, measure in self.measure_options.items()
        }
        spelled = {
            name: [self._spelled_step(name, step) for step in steps(condition) if not _has_no_radius(step)]
            for name, condition in plan.conditions.items()
        }
        self._spelled = spelled
        written = {own: write_out(spelled, own) for own in {tuple(layers[model]) for model in plan.models}}
        names = {own: Names(conditions) for own, conditions in written.items()}
        self._conditions = {model: written[tuple(layers[model])] for model in plan.models}
        self._names = {model: names[tuple(layers[model])] for model in plan.models}
        everywhere = list(dict.fromkeys(layer for model in plan.models for layer in layers[model]))
        for name, condition in plan.conditions.items():
            check_patterns(name, condition, everywhere, "any model")

    def seeds(self, model: str) -> tuple[int, ...]:
        return self.plan.models[model].seeds

    def bases(self, model: str) -> tuple[str, ...]:
        base = self.plan.models[model].from_
        return self.lineage(base) if base else ()

    def methods(self, model: str) -> list[Unlearn]:
        """Those that lead from the network that was trained or loaded to this model's, with code pinned."""
        found = (self.model_options[name].unlearn for name in reversed(self.lineage(model)))
        return [pinned(method, self._code) for method in found if method]

    def under(self, model: str) -> tuple[Step, ...]:
        """What is done to the images and labels that its origin is trained on."""
        train = self.plan.models[model].train
        return tuple(self._spelled[train.under]) if train and train.under else ()

    def sources(self, cell: Cell) -> tuple[str, ...]:
        return self.with_their_sources(sources((*steps(self.condition(cell)), *self.under(cell.model))))

    def with_their_sources(self, models: Iterable[str]) -> tuple[str, ...]:
        """These, and the sources that their training needs. Each comes after those that it needs."""
        found = (name for model in models for name in (*self.with_their_sources(sources(self.under(model))), model))
        return tuple(dict.fromkeys(found))

    def taps(self, listed: Iterable[Step]) -> Iterator[tuple[str, str | None]]:
        """The steps' sources, each with the layer that it names for its features, if the step reads those."""
        for step in listed:
            if isinstance(step, AnyAttack) and step.source:
                yield step.source, None if isinstance(step, Attack) else self.model_options[step.source].features

    def seed_of_source(self, source: str, seed: int) -> int:
        """A single checkpoint serves every seed."""
        model = self.plan.models[source]
        if seed not in model.seeds and not model.shares_weights:
            problem = f'model "{source}" is the source of images for seed {seed}, but has no network of that seed.'
            remedy = f"Give it the seeds of the models that it serves. It has {listing(model.seeds, 6)}."
            raise InputError(problem, remedy).at("models", source)
        return seed if seed in model.seeds else model.seeds[0]

    def clean(self, cell: Cell) -> Cell | None:
        listed = steps(self.condition(cell))
        robustness = any(isinstance(step, AnyAttack | Corruption) for step in listed)
        if robustness or isinstance(self.measure_options[cell.measure], Ligs):
            return Cell(cell.model, CLEAN_MARK + cell.condition, CLEAN_MARK + cell.measure)
        return None

    def conditions(self, model: str) -> Names:
        return self._names[model]

    def entry(self, cell: Cell) -> str:
        """The plan's entry for a cell's condition, which for a member of a layer sweep is its family."""
        return self._conditions[cell.model][cell.condition.removeprefix(CLEAN_MARK)][0]

    def condition(self, cell: Cell) -> Condition:
        """A cell's condition on its model, without the steps that cannot change its measure."""
        entry, listed = self._conditions[cell.model][cell.condition.removeprefix(CLEAN_MARK)]
        check_patterns(entry, self.plan.conditions[entry], self.layers[cell.model], f'model "{cell.model}"')
        measure = self.measure_options[cell.measure]
        listed = [
            replace(step, source=None) if self._is_on_itself(cell.model, step, listed[:position]) else step  # type: ignore[arg-type]
            for position, step in enumerate(listed)
        ]
        if cell.condition.startswith(CLEAN_MARK):
            listed = [step for step in listed if not isinstance(step, AnyAttack | Corruption | Relabel)]
        if isinstance(measure, Predictiveness) and any(isinstance(step, Swap) for step in listed):
            problem = f'"{cell.measure}" takes steps with batch statistics, so the swap of "{entry}" would do nothing.'
            raise InputError(problem, "Measure it under a condition that has no swap.").at("conditions", entry)
        return composed(
            tuple(
                step
                for i, step in enumerate(listed)
                if not (measure.ignores_temperature and isinstance(step, Temperature))
                or any(map(is_white_box, listed[i:]))
            )
        )

    def measure(self, cell: Cell) -> AnyMeasure:
        """A cell's measure on its model."""
        measure, layers = self.measure_options[cell.measure], self.layers[cell.model]
        if not isinstance(measure, ClassOffset):
            return measure
        if not layers or measure.layer not in (None, *layers):
            wanted = f'the norm layer "{measure.layer}"' if layers else "a layer with running statistics"
            raise InputError(
                f'takes "{cell.measure}" at {wanted}, which model "{cell.model}" does not have.',
                suggest(measure.layer, layers, "Its norm layers are"),
            )
        return replace(measure, layer=measure.layer or layers[0])

    def images(self, cell: Cell) -> tuple[Hashable, str]:
        """Equal for cells that are scored on the same images."""
        return self.known(self.plan.models[cell.model].data.source), self.measure_options[cell.measure].split

    def build(self, model: str) -> tuple[object, ...]:
        """What decides a model's module, short of its weights."""
        options = pinned(self.model_options[model], self._code)
        # Defaults are left out, so that stored work keeps its keys. A pretrained network has its own normalisation.
        more = () if options.width == 1 and not options.options else (options.width, options.options)
        style = Arguments(options.style | ({"replica": options.replica} if options.replica else {}))
        return options.architecture, options.norm, *more, *["pretrained"] * options.pretrained, *[style] * bool(style)

    def procedure(self, cell: Cell) -> tuple[object, ...]:
        """What is done to a cell's network and what is then measured, with code pinned, and sources unnamed."""
        measure = self.measure(cell)
        measure = replace(measure, range=None) if isinstance(measure, OwnMeasure) else measure
        tap = (
            self.model_options[cell.model].features
            if reads_features(measure) or isinstance(measure, OwnMeasure)
            else None
        )
        return self.pinned(steps(self.condition(cell))), pinned(measure, self._code), *([tap] if tap else [])

    def pinned(self, listed: Iterable[Step]) -> Condition:
        return composed(tuple(map(self._pinned_step, listed)))

    def pinned_sample(self, sample: Sample) -> Sample:
        """With the digest of its other data, if it names any and that is known, in the place of that data's options."""
        digest = self.content_of(sample.data) if sample.data else None
        return replace(sample, data=Data(path=digest)) if digest else sample

    def content_of(self, data: Data) -> str | None:
        return self._contents.get(data.source)

    def known(self, key: Hashable) -> Hashable:
        """The digest of a file's contents if a run has read it, and else its key."""
        return self._contents.get(key, key)

    def read_for(self, cells: Iterable[Cell]) -> Iterator[tuple[str, Step, Data]]:
        """The other data that these cells' conditions read, each with its key in `other_data` and its step."""
        entries = set(map(self.entry, cells))
        for key, data in self.other_data.items():
            entry, _, position = key.rpartition("/")
            if entry in entries:
                yield key, steps(self.plan.conditions[entry])[int(position)], data

    def knowing(self, contents: Mapping[Hashable, str]) -> "LabCatalog":
        informed = copy.copy(self)
        informed._contents = {**self._contents, **contents}
        return informed

    def identity(self, cell: Cell, seed: int) -> Hashable:
        return identity(self, cell, seed)

    def whatever_the_code(self) -> "LabCatalog":
        """The same, with Python files known by their paths and not by their contents."""
        blind = copy.copy(self)
        blind._code = {}
        return blind

    def span(self, measure: str) -> Span | None:
        return self.measure_options[measure].span

    def better(self, measure: str) -> int:
        return self.measure_options[measure].better

    def is_share(self, measure: str) -> bool:
        return self.measure_options[measure].has_chance_level

    def _is_on_itself(self, model: str, step: Step, earlier: Sequence[Step]) -> bool:
        """Whether the step is an attack whose source is the very network that it is for."""
        if not (isinstance(step, Attack) and step.source) or any(isinstance(other, OnNetwork) for other in earlier):
            return False
        one, other = ((self.lineage(m)[-1], self.model_options[m].stop, self.methods(m)) for m in (model, step.source))
        return one == other and set(self.seeds(model)) <= set(self.seeds(step.source))

    def _pinned_step(self, step: Step) -> Step:
        if isinstance(step, Swap) and isinstance(step.swap, Sample):
            return replace(step, swap=self.pinned_sample(step.swap))
        if isinstance(step, AnyAttack) and step.source:
            return replace(step, source="source")
        if isinstance(step, Corruption) and step.other_data:
            return replace(step, path=self.content_of(step.other_data) or step.path)
        return pinned(step, self._code)

    def _spelled_model(self, name: str, model: Model) -> Model:
        if method := model.unlearn:
            where = "models", name, "unlearn"
            forget = self.splits.meaning(method.forget, *where, "forget")
            retain = self.splits.meaning(method.retain, *where, "retain") if method.reads_retained else "retain"
            model = replace(model, unlearn=replace(method, forget=forget, retain=retain))
        if model.train is None:
            return model
        split = self.splits.meaning(model.train.split, "models", name, "train", "split")
        return replace(model, train=replace(model.train, split=split, under=None))

    def _spelled_measure(self, name: str, measure: AnyMeasure) -> AnyMeasure:
        split = self.splits.meaning(measure.split, "measures", name, "split")
        if measure.class_ is not None:
            split = Selection(of=split, classes=(measure.class_,)).applied_to(split)
        if isinstance(measure, Probe):
            measure = replace(measure, fit=self.splits.meaning(measure.fit, "measures", name, "fit"))
        if isinstance(measure, Membership):
            others = self.splits.meaning(measure.others, "measures", name, "others")
            if measure.class_ is not None:
                others = Selection(of=others, classes=(measure.class_,)).applied_to(others)
            measure = replace(measure, others=others)
        return replace(measure, split=split, class_=None)

    def _spelled_step(self, name: str, step: Step) -> Step:
        if isinstance(step, Swap) and isinstance(step.swap, Sample):
            split = self.splits.meaning(step.swap.from_, "conditions", name, "swap", "from")
            return replace(step, swap=replace(step.swap, from_=split))
        if isinstance(step, Temperature):
            split = self.splits.meaning(step.temperature.from_, "conditions", name, "temperature", "from")
            return Temperature(temperature=HeldOut(from_=split))
        return replace(step, attack="pgd") if isinstance(step, Attack) else step  # its kind only sets defaults


def _has_no_radius(step: Step) -> bool:
    """Whether it is an attack that cannot move any image, as at the start of a sweep over radii."""
    return isinstance(step, Attack) and not step.ball.radius


def other_data(plan: Plan) -> dict[str, Data]:
    """The data that swaps and corruptions read, beside the models' own, as `CONDITION/STEP`."""
    listed = ((f"{name}/{i}", step) for name, c in plan.conditions.items() for i, step in enumerate(steps(c)))
    return {key: step.other_data for key, step in listed if isinstance(step, Swap | Corruption) and step.other_data}
