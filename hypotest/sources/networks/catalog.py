"""The names of a plan that runs its own trials, and what each stands for on each network."""

import copy
import math
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from hypotest.plan.catalog import Catalog, Cell, LayerSweep, Seeding
from hypotest.plan.design import Design
from hypotest.plan.names import Names
from hypotest.plan.schema import Plan
from hypotest.registration.code import CodeFile, pinned
from hypotest.sources.networks.conditions import Conditions, Written
from hypotest.sources.networks.splits import Splits
from hypotest.spec.applied import Applied
from hypotest.spec.conditions import KINDS, Condition, composed, steps
from hypotest.spec.conditions.anatomy import Anatomy, Part
from hypotest.spec.conditions.kind import Step, sources, with_referred
from hypotest.spec.data import Data
from hypotest.spec.errors import InputError, placing
from hypotest.spec.kinds import Meaning
from hypotest.spec.measures import BUILT_IN
from hypotest.spec.measures.kind import Measure, Span
from hypotest.spec.measures.score import Score
from hypotest.spec.models import Model, weights_key
from hypotest.spec.options import Arguments
from hypotest.spec.splits import ROOTS, steps_of
from hypotest.spec.unlearning.kind import Method
from hypotest.spec.wording import family_of, listing

Layers = Mapping[str, Sequence[str]]
"""For each model, the names of its layers that hold running statistics, in call order."""

CLEAN_MARK = "`"
"""Marks the names of a cell's clean counterpart. No name in a plan starts with it."""


class NetworkCatalog(Catalog):
    """The options that it gives out hold no name from the plan: splits are spelled out, and layers listed.

    `contents` holds digests of the files that runs have read, under `Data.source` and `weights_key(...)`. Where
    a digest is known it stands for the path, so that a moved file is the same and a replaced one is not.
    """

    owner = "The plan's"
    is_single_precision = True
    has_examples = True

    def __init__(
        self,
        plan: Plan,
        layers: Layers,
        contents: Mapping[Hashable, str] | None = None,
        code: Iterable[CodeFile] = (),
        revisions: Mapping[str, str] | None = None,
        parts: Mapping[str, tuple[Part, ...]] | None = None,
    ) -> None:
        self.plan = plan
        self.layers = layers
        self.splits = Splits(plan.splits)
        self._contents = contents or {}
        self._code = {file.path: file.full_revision for file in code}
        self._revisions = revisions or {}
        # A family takes a built-in measure's name. But in locks whose family sweeps accuracy over train and test, the
        # bare name means the built-in one, and must go on doing so.
        plain = [Score(measure="accuracy", split=root) for root in ROOTS]
        taken = {
            family_of(name) for name, m in plan.measures.items() if family_of(name) != "accuracy" or m not in plain
        }
        measures = {name: measure for name, measure in BUILT_IN.items() if name not in taken} | plan.measures
        self.measure_options = {name: m.spelled(self._meaning("measures", name)) for name, m in measures.items()}
        self.model_options = {name: self._spelled_model(name, model) for name, model in plan.models.items()}
        self.other_data = other_data(plan)
        self.models = Names(plan.models)
        self.measures = Names(self.measure_options)
        self.measure_options |= {
            CLEAN_MARK + name: Score(measure="accuracy", split=measure.split)
            for name, measure in self.measure_options.items()
        }
        spelled = {
            name: [step.spelled(self._meaning("conditions", name)) for step in steps(condition) if not step.is_idle]
            for name, condition in plan.conditions.items()
        }
        self._spelled = spelled
        self._adapts = any(step.cluster for listed in spelled.values() for step in listed)
        anatomies = {model: Anatomy(tuple(layers[model]), (parts or {}).get(model, ())) for model in plan.models}
        firsts = {own: model for model, own in reversed(anatomies.items())}
        written = {own: Conditions(spelled, own, model) for own, model in firsts.items()}
        self._conditions = {model: written[own] for model, own in anatomies.items()}
        for name in spelled:
            errors = [name in own.written and own.written[name].error for own in reversed(written.values())]
            if errors and isinstance(errors[0], InputError) and all(errors):
                raise errors[0]
        everywhere = list(dict.fromkeys(layer for model in plan.models for layer in layers[model]))
        for name, condition in plan.conditions.items():
            _check_layers(name, condition, everywhere, "any model")

    def seeds(self, model: str) -> tuple[int, ...]:
        return self.plan.models[model].seeds[: self.most_seeds]

    def is_fixed(self, cell: Cell) -> bool:
        models = (self.plan.models[name] for name in self.behind(cell))
        is_drawn = self.measure(cell).is_random or any(step.is_random for step in self.steps(cell))
        return not is_drawn and all(model.shares_weights and not model.derivation for model in models)

    def seeding(self, cell: Cell) -> Seeding:
        model = self.plan.models[cell.model]
        if self.is_fixed(cell) or (model.command and not model.command.takes_seed):
            return "none"
        return "run" if model.is_made or model.shares_weights else "reported"

    def is_one_network(self, model: str) -> bool:
        return self.plan.models[model].shares_weights

    def bases(self, model: str) -> tuple[str, ...]:
        base = self.plan.models[model].from_
        return self.lineage(base) if base else ()

    def is_snapshot(self, model: str) -> bool:
        options = self.plan.models[model]
        return bool(options.from_) and not options.derivation

    def methods(self, model: str) -> list[Method | Applied]:
        """The methods that lead from the network that was trained or loaded to this model's, with code pinned."""
        found = (self.model_options[name].derivation for name in reversed(self.lineage(model)))
        return [pinned(method, self._code) for method in found if method]

    def under(self, model: str) -> tuple[Step, ...]:
        """What is done to the images and labels that its origin is trained on."""
        train = self.plan.models[model].train
        return tuple(self._spelled[train.under]) if train and train.under else ()

    def sources(self, cell: Cell) -> tuple[str, ...]:
        return self.with_their_sources(sources((*self.steps(cell), *self.under(cell.model))))

    def with_their_sources(self, models: Iterable[str]) -> tuple[str, ...]:
        """The models, and the sources that their training needs. Each comes after those that it needs."""
        found = (name for model in models for name in (*self.with_their_sources(sources(self.under(model))), model))
        return tuple(dict.fromkeys(found))

    def taps(self, listed: Iterable[Step]) -> Iterator[tuple[str, str | None]]:
        """The steps' sources, each with the layer that it names for its features, if the step reads those."""
        for step in listed:
            if step.source:
                yield (
                    step.source,
                    self.model_options[step.source].features if step.follows_gradient == "features" else None,
                )

    def seed_of_source(self, source: str, seed: int) -> int:
        """A single checkpoint serves every seed."""
        model = self.plan.models[source]
        if seed not in model.seeds and not model.shares_weights:
            problem = f'model "{source}" is the source of images for seed {seed}, but has no network of that seed.'
            remedy = f"Give it the seeds of the models that it serves. It has {listing(model.seeds, 6)}."
            raise InputError(problem, remedy).at("models", source)
        return seed if seed in model.seeds else model.seeds[0]

    def clean(self, cell: Cell) -> Cell | None:
        if any(step.perturbs for step in self.steps(cell)) or self.measure_options[cell.measure].follows_gradient:
            return Cell(cell.model, CLEAN_MARK + cell.condition, CLEAN_MARK + cell.measure)
        return None

    def conditions(self, model: str) -> Names:
        return self._conditions[model].names

    def entry(self, cell: Cell) -> str:
        """The plan's entry for a cell's condition, which for a member of a layer sweep is its family."""
        return self._written(cell).entry

    def entries(self, cells: Iterable[Cell]) -> set[str]:
        """The entries of these cells' conditions, and of those that they or the measures draw on."""
        found = (own for cell in cells for own in (self._written(cell), self._compared(cell)) if own)
        return {entry for own in found for entry in (own.entry, *own.uses)}

    def condition(self, cell: Cell) -> Condition:
        return composed(self.steps(cell))

    def written(self, cell: Cell) -> tuple[Step, ...]:
        """The steps of a cell's condition as the plan writes them."""
        return steps(self.plan.conditions[self.entry(cell)])

    def steps(self, cell: Cell) -> tuple[Step, ...]:
        """A cell's condition on its model, without the steps that cannot change its measure."""
        entry, given, *_, error = self._written(cell)
        if error:
            raise error
        _check_layers(entry, self.plan.conditions[entry], self.layers[cell.model], f'model "{cell.model}"')
        measure = self.measure_options[cell.measure]
        listed = [
            step.with_source(None) if self._is_on_itself(cell.model, step, given[:position]) else step
            for position, step in enumerate(given)
        ]
        if cell.condition.startswith(CLEAN_MARK):
            listed = [step for step in listed if not step.perturbs and step.changes != "labels"]
        if measure.trains and any(step.reads_label or step.cluster or step.changes == "activations" for step in listed):
            problem = f'"{cell.measure}" trains one copy of the network, which "{entry}" does not give.'
            raise InputError(problem, "Measure it under no class swap, ablation or adaptation.").at("conditions", entry)
        if measure.statistics == "batch" and any(step.changes == "statistics" for step in listed):
            problem = f'"{cell.measure}" takes steps with batch statistics, so the swap of "{entry}" would do nothing.'
            raise InputError(problem, "Measure it under a condition that has no swap.").at("conditions", entry)
        if measure.statistics in ("batch", "given") and any(step.changes == "activations" for step in listed):
            problem = f'"{cell.measure}" cannot be taken under the ablation of "{entry}".'
            raise InputError(problem, "Measure it under a condition that has none.").at("conditions", entry)
        if measure.ignores_temperature:  # which only an attack after it can bring to bear
            last = max((position for position, step in enumerate(listed) if step.is_white_box), default=0)
            listed = listed[:last] + [step for step in listed[last:] if step.changes != "outputs"]
        return tuple(listed)

    def measure(self, cell: Cell) -> Measure:
        """A cell's measure on its model."""
        measure = self.measure_options[cell.measure].on_layers(self.layers[cell.model], cell.measure, cell.model)
        compared = self._compared(cell)
        return measure.referring(compared.steps if compared else ())

    def all_steps(self, cell: Cell) -> tuple[Step, ...]:
        """The steps of a cell's condition, and of those that it or the measure draws on."""
        return tuple(with_referred((*self.steps(cell), *self.measure(cell).referred)))

    def cluster(self, cells: Iterable[Cell]) -> int:
        sizes = {step.cluster for cell in cells for step in self.all_steps(cell)} - {0} if self._adapts else ()
        return math.lcm(*sizes) if sizes else 0

    def images(self, cell: Cell) -> tuple[Hashable, str]:
        """The data and the split that a cell is scored on."""
        data, split = self.plan.models[cell.model].data, self.measure_options[cell.measure].split
        if (data.tokenizer or data.labels_of) and all(part.examples for part in steps_of(split)[1]):
            # Two published models get the same rows, each in its own tokens, unless labels have a say in the split.
            return replace(data, tokenizer=None, labels_of=None, truncate=None).source, split
        return self.known(data.source), split

    def build(self, model: str) -> tuple[object, ...]:
        """What decides a model's module, short of its weights."""
        options = pinned(self.model_options[model], self._code)
        # Defaults are left out, so that stored work keeps its keys. A pretrained network has its own normalisation.
        more = () if options.width == 1 and not options.options else (options.width, options.options)
        style = Arguments(options.style | {key: own for key in ("replica", "tf32") if (own := getattr(options, key))})
        rest = options.pretrained and "pretrained", style
        return options.architecture, options.norm, *more, *filter(None, rest)

    def procedure(self, cell: Cell) -> tuple[object, ...]:
        """What is done to a cell's network and what is then measured, with code pinned, and sources unnamed."""
        measure = self.measure(cell).procedure()
        measure = measure.referring(steps(self.pinned(measure.referred)))
        tap = self.model_options[cell.model].features if measure.reads_features or measure.is_own else None
        return self.pinned(self.steps(cell)), pinned(measure, self._code), *([tap] if tap else [])

    def pinned(self, listed: Iterable[Step]) -> Condition:
        return composed(tuple(map(self._pinned_step, listed)))

    def content_of(self, data: Data) -> str | None:
        return self._contents.get(data.source)

    def known(self, key: Hashable) -> Hashable:
        """The digest of a file's contents if a run has read it, and else its key."""
        return self._contents.get(key, key)

    def origin(self, model: str, seed: int) -> Hashable:
        """Where a network's weights come from. Whatever the code, nothing tells one command's from another's."""
        options = self.model_options[model]
        if not options.command:
            return self.known(weights_key(options, seed))
        revision = self._revisions.get(self.lineage(model)[-1])
        return ("command", seed, revision, options.checkpoint) if revision else ("command", seed)

    def read_for(self, cells: Iterable[Cell]) -> Iterator[tuple[str, Step, Data]]:
        """The other data that these cells' conditions read, each with its key in `other_data` and its step."""
        entries = self.entries(cells) if self.other_data else ()
        for key, data in self.other_data.items():
            entry, _, position = key.rpartition("/")
            if entry in entries:
                yield key, steps(self.plan.conditions[entry])[int(position)], data

    def knowing(self, contents: Mapping[Hashable, str]) -> "NetworkCatalog":
        informed = copy.copy(self)
        informed._contents = {**self._contents, **contents}
        return informed

    def more_differences(self, model: str) -> str:
        more = "a checkpoint for each of several seeds" if self.is_one_network(model) else "several seeds"
        return (
            f'Give the model {more}. To judge one network over its examples, write "analysis: {{examples: sampled}}".'
        )

    def scores_examples(self, cell: Cell) -> bool:
        return self.measure(cell).is_mean

    def notes(self, cell: Cell) -> Iterator[str]:
        if len(sources(step for step in self.written(cell) if not step.is_idle)) > len(sources(self.steps(cell))):
            yield (
                f'The source of "{cell.condition}" is the very network of model "{cell.model}". There it is a '
                "white-box attack, and shows no transfer."
            )

    def label_notes(self, cells: Iterable[Cell]) -> list[str]:
        readers = [(cell, step) for cell in cells for step in self.steps(cell) if step.chosen_by_label]
        if not readers:
            return []
        names = listing(dict.fromkeys(f'"{family_of(cell.condition)}"' for cell, _ in readers))
        chosen, *others = {step.chosen_by_label for _, step in readers}
        return [
            f"Under {names}, each image's true label chooses {'what is done to it' if others else chosen}. "
            "No deployed system could do that, and the label may leak into the outputs."
        ]

    def layer_sweep(self, cell: Cell) -> LayerSweep | None:
        written = self._written(cell)
        return LayerSweep(written.entry, *written.sweep) if written.sweep else None

    def axis_label(self, key: str) -> str:
        return next((f"{key}: {kind.axes[key]}" for kind in KINDS if key in kind.axes), key)

    def whatever_the_code(self) -> "NetworkCatalog":
        """The same, with Python files known by their paths and not by their contents."""
        blind = copy.copy(self)
        blind._code, blind._revisions = {}, {}
        return blind

    def span(self, measure: str) -> Span | None:
        return self.measure_options[measure].span

    def better(self, measure: str) -> int:
        return self.measure_options[measure].better

    def is_binary(self, measure: str) -> bool:
        return self.measure_options[measure].is_binary

    def is_continuous(self, measure: str) -> bool:
        options = self.measure_options[measure]
        return options.scores_rows and options.span is None

    def is_share(self, measure: str) -> bool:
        return self.measure_options[measure].has_chance_level

    def _written(self, cell: Cell) -> Written:
        return self._conditions[cell.model].written[cell.condition.removeprefix(CLEAN_MARK)]

    def _compared(self, cell: Cell) -> Written | None:
        """The condition with which the cell's measure compares."""
        if (name := self.measure_options[cell.measure].refers_to) is None:
            return None
        where = "measures", family_of(cell.measure), "from"
        return self._conditions[cell.model].referred(name, f'measure "{cell.measure}"', where)

    def _is_on_itself(self, model: str, step: Step, earlier: Sequence[Step]) -> bool:
        """Whether the step is an attack whose source is the very network that it is for."""
        if not (step.follows_gradient == "outputs" and step.source) or any(other.is_on_network for other in earlier):
            return False
        one, other = ((self.lineage(m)[-1], self.model_options[m].stop, self.methods(m)) for m in (model, step.source))
        return one == other and set(self.seeds(model)) <= set(self.seeds(step.source))

    def _meaning(self, *entry: str) -> Meaning:
        return lambda split, *keys: self.splits.meaning(split, *entry, *keys)

    def _pinned_step(self, step: Step) -> Step:
        step = pinned(step.pinned(self.content_of), self._code)
        step = step.referring(steps(self.pinned(step.referred))) if step.referred else step
        return step.with_source("source") if step.source else step

    def _spelled_model(self, name: str, model: Model) -> Model:
        if model.unlearn:
            model = replace(model, unlearn=model.unlearn.spelled(self._meaning("models", name, "unlearn")))
        if model.apply:
            with placing("models", family_of(name), "apply"):
                model = replace(model, apply=model.apply.spelled(self._meaning("models", name)))
        if model.train is None:
            return model
        split = self.splits.meaning(model.train.split, "models", name, "train", "split")
        return replace(model, train=replace(model.train, split=split, under=None))


def catalog_of(design: Design) -> NetworkCatalog:
    assert isinstance(design.catalog, NetworkCatalog)
    return design.catalog


def _check_layers(name: str, condition: Condition, layers: Sequence[str], whose: str) -> None:
    for step in steps(condition):
        step.check_layers(name, layers, whose)


def other_data(plan: Plan) -> dict[str, Data]:
    """The data that conditions read, beside the models' own, as `CONDITION/STEP`."""
    listed = ((f"{name}/{i}", step) for name, c in plan.conditions.items() for i, step in enumerate(steps(c)))
    return {key: step.other_data for key, step in listed if step.other_data}
