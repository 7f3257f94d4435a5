"""Resolve the names of a plan's models, conditions and measures to concrete options for each network.

The same condition can mean different things on different networks, because layer patterns and sweeps depend on the
architecture. `NetworkCatalog` answers such questions for one cell at a time, without importing torch.

A "source" in this module is a source model: another model on whose network adversarial images are made, as in a
transfer attack. A model's "origin" is the trained or loaded model from which it is derived, or else the model itself.
"""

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
"""The prefix of names in the cell that measures clean accuracy. No name in a plan starts with it."""


class NetworkCatalog(Catalog):
    """The catalog of a plan that runs its trials on networks.

    The options that it returns contain no names from the plan: split names are replaced by their definitions, and layer
    patterns by lists of layers. Renaming something in the plan therefore changes no store key.

    Args:
        plan: The plan.
        layers: The names of each model's norm layers.
        contents: The hashes of files that runs have read, keyed by `Data.source` or by a model's weights key. A known
            hash replaces the path, so a moved file counts as the same and a replaced file does not.
        code: The user's Python files.
        revisions: For each model that has a command, a hash that identifies the command and its inputs.
        parts: Each model's modules, which are needed to resolve ablations.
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
        # The plan's measures and sweeps shadow built-in measures of the same name. The exception is a sweep of plain
        # accuracy over train and test: existing locks use the bare name for the built-in measure there.
        plain_accuracies = [Score(measure="accuracy", split=root) for root in ROOTS]
        shadowed = {
            family_of(name)
            for name, options in plan.measures.items()
            if family_of(name) != "accuracy" or options not in plain_accuracies
        }
        measures = {name: measure for name, measure in BUILT_IN.items() if name not in shadowed} | plan.measures
        self.measure_options = {
            name: options.spelled(self._split_resolver("measures", name)) for name, options in measures.items()
        }
        self.model_options = {name: self._resolve_model(name, model) for name, model in plan.models.items()}
        self.other_data = other_data(plan)
        self.models = Names(plan.models)
        self.measures = Names(self.measure_options)
        # Each measure gets a hidden counterpart for the clean accuracy on its split.
        self.measure_options |= {
            CLEAN_MARK + name: Score(measure="accuracy", split=measure.split)
            for name, measure in self.measure_options.items()
        }
        steps_by_entry = {
            name: [
                step.spelled(self._split_resolver("conditions", name)) for step in steps(condition) if not step.is_idle
            ]
            for name, condition in plan.conditions.items()
        }
        self._steps_by_entry = steps_by_entry
        self._has_test_time_adaptation = any(
            step.cluster for step_list in steps_by_entry.values() for step in step_list
        )

        # Models with the same architecture share their resolved conditions. Messages name the first of them.
        anatomies = {model: Anatomy(tuple(layers[model]), (parts or {}).get(model, ())) for model in plan.models}
        first_models = {anatomy: model for model, anatomy in reversed(anatomies.items())}
        by_anatomy = {anatomy: Conditions(steps_by_entry, anatomy, model) for anatomy, model in first_models.items()}
        self._conditions = {model: by_anatomy[anatomy] for model, anatomy in anatomies.items()}

        # A condition that fits no network is an error now. If it fits some, it fails only where it is measured.
        for name in steps_by_entry:
            errors = [
                name in resolved.written and resolved.written[name].error for resolved in reversed(by_anatomy.values())
            ]
            if errors and isinstance(errors[0], InputError) and all(errors):
                raise errors[0]
        all_layers = list(dict.fromkeys(layer for model in plan.models for layer in layers[model]))
        for name, condition in plan.conditions.items():
            _check_layers(name, condition, all_layers, "any model")

    def seeds(self, model: str) -> tuple[int, ...]:
        return self.plan.models[model].seeds[: self.most_seeds]

    def is_fixed(self, cell: Cell) -> bool:
        models = (self.plan.models[name] for name in self.behind(cell))
        is_random = self.measure(cell).is_random or any(step.is_random for step in self.steps(cell))
        return not is_random and all(model.shares_weights and not model.derivation for model in models)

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
        """Return the methods that derive the model from its origin, in order, with user code identified by hash."""
        derivations = (self.model_options[name].derivation for name in reversed(self.lineage(model)))
        return [pinned(method, self._code) for method in derivations if method]

    def under(self, model: str) -> tuple[Step, ...]:
        """Return the steps that are applied to the images and labels on which the model's origin is trained."""
        train = self.plan.models[model].train
        return tuple(self._steps_by_entry[train.under]) if train and train.under else ()

    def sources(self, cell: Cell) -> tuple[str, ...]:
        return self.with_their_sources(sources((*self.steps(cell), *self.under(cell.model))))

    def with_their_sources(self, models: Iterable[str]) -> tuple[str, ...]:
        """Return the models and the source models that their training needs, each after its own dependencies."""
        ordered: list[str] = []
        for model in models:
            ordered += self.with_their_sources(sources(self.under(model)))
            ordered.append(model)
        return tuple(dict.fromkeys(ordered))

    def taps(self, step_list: Iterable[Step]) -> Iterator[tuple[str, str | None]]:
        """Yield each step's source model, with its feature layer if the step uses the features and otherwise None."""
        for step in step_list:
            if step.source:
                uses_features = step.follows_gradient == "features"
                yield step.source, self.model_options[step.source].features if uses_features else None

    def seed_of_source(self, source: str, seed: int) -> int:
        """Return the seed of the source model's network that serves `seed`. A single checkpoint serves every seed."""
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
        """Return the plan's key for a cell's condition. For a member of a layer sweep, this is the sweep's name."""
        return self._resolved_condition(cell).entry

    def entries(self, cells: Iterable[Cell]) -> set[str]:
        """Return the plan's keys for these cells' conditions, and for conditions that they or the measures refer to."""
        names: set[str] = set()
        for cell in cells:
            for resolved in (self._resolved_condition(cell), self._reference_condition(cell)):
                if resolved:
                    names.add(resolved.entry)
                    names.update(resolved.uses)
        return names

    def condition(self, cell: Cell) -> Condition:
        return composed(self.steps(cell))

    def written(self, cell: Cell) -> tuple[Step, ...]:
        """Return the steps of a cell's condition as the plan writes them."""
        return steps(self.plan.conditions[self.entry(cell)])

    def steps(self, cell: Cell) -> tuple[Step, ...]:
        """Return the steps of a cell's condition on its model, without those that cannot affect its measure.

        Raises:
            InputError: If the condition does not fit the model, or cannot be combined with the measure.
        """
        resolved = self._resolved_condition(cell)
        if resolved.error:
            raise resolved.error
        entry = resolved.entry
        resolved_steps = resolved.steps
        _check_layers(entry, self.plan.conditions[entry], self.layers[cell.model], f'model "{cell.model}"')
        measure = self.measure_options[cell.measure]
        cell_steps = [
            step.with_source(None) if self._is_own_source(cell.model, step, resolved_steps[:position]) else step
            for position, step in enumerate(resolved_steps)
        ]
        if cell.condition.startswith(CLEAN_MARK):  # Clean accuracy is measured without attacks and corruptions.
            cell_steps = [step for step in cell_steps if not step.perturbs and step.changes != "labels"]
        if measure.trains and any(
            step.reads_label or step.cluster or step.changes == "activations" for step in cell_steps
        ):
            problem = f'"{cell.measure}" trains one copy of the network, which "{entry}" does not give.'
            raise InputError(problem, "Measure it under no class swap, ablation or adaptation.").at("conditions", entry)
        if measure.statistics == "batch" and any(step.changes == "statistics" for step in cell_steps):
            problem = f'"{cell.measure}" takes steps with batch statistics, so the swap of "{entry}" would do nothing.'
            raise InputError(problem, "Measure it under a condition that has no swap.").at("conditions", entry)
        if measure.statistics in ("batch", "given") and any(step.changes == "activations" for step in cell_steps):
            problem = f'"{cell.measure}" cannot be taken under the ablation of "{entry}".'
            raise InputError(problem, "Measure it under a condition that has none.").at("conditions", entry)
        if measure.ignores_temperature:
            # A temperature then matters only if a white-box attack follows it and sees the scaled outputs.
            last_attack = max((position for position, step in enumerate(cell_steps) if step.is_white_box), default=0)
            cell_steps = cell_steps[:last_attack] + [
                step for step in cell_steps[last_attack:] if step.changes != "outputs"
            ]
        return tuple(cell_steps)

    def measure(self, cell: Cell) -> Measure:
        """Return a cell's measure, resolved for the layers of its model."""
        measure = self.measure_options[cell.measure].on_layers(self.layers[cell.model], cell.measure, cell.model)
        reference = self._reference_condition(cell)
        return measure.referring(reference.steps if reference else ())

    def all_steps(self, cell: Cell) -> tuple[Step, ...]:
        """Return the steps of a cell's condition, and of every condition that it or the measure refers to."""
        return tuple(with_referred((*self.steps(cell), *self.measure(cell).referred)))

    def cluster(self, cells: Iterable[Cell]) -> int:
        if not self._has_test_time_adaptation:
            return 0
        sizes = {step.cluster for cell in cells for step in self.all_steps(cell)} - {0}
        return math.lcm(*sizes) if sizes else 0

    def images(self, cell: Cell) -> tuple[Hashable, str]:
        """Return a key for the data that a cell is scored on, and the name of the split."""
        data = self.plan.models[cell.model].data
        split = self.measure_options[cell.measure].split
        if (data.tokenizer or data.labels_of) and all(part.examples for part in steps_of(split)[1]):
            # Models with different tokenizers still score the same rows, unless the split is selected by label.
            return replace(data, tokenizer=None, labels_of=None, truncate=None).source, split
        return self.known(data.source), split

    def build(self, model: str) -> tuple[object, ...]:
        """Return the options that determine a model's module, apart from its weights."""
        options = pinned(self.model_options[model], self._code)
        # Options at their defaults are left out, so that stored work keeps its keys when an option is added.
        key: list[object] = [options.architecture, options.norm]
        if options.width != 1 or options.options:
            key += [options.width, options.options]
        if options.pretrained:  # A pretrained network brings its own input normalisation.
            key.append("pretrained")
        flags = {name: getattr(options, name) for name in ("replica", "tf32") if getattr(options, name)}
        style = Arguments(options.style | flags)
        if style:
            key.append(style)
        return tuple(key)

    def procedure(self, cell: Cell) -> tuple[object, ...]:
        """Return a cell's condition and measure, and the feature layer if the measure can use one, for use in keys.

        User code is identified by its hash, and the names of source models are removed.
        """
        measure = self.measure(cell).procedure()
        measure = measure.referring(steps(self.pinned(measure.referred)))
        feature_layer = self.model_options[cell.model].features if measure.reads_features or measure.is_own else None
        return self.pinned(self.steps(cell)), pinned(measure, self._code), *([feature_layer] if feature_layer else [])

    def pinned(self, step_list: Iterable[Step]) -> Condition:
        """Return the steps as one condition, with files identified by hash and source models' names removed."""
        return composed(tuple(map(self._step_key, step_list)))

    def content_of(self, data: Data) -> str | None:
        """Return the hash of a dataset's contents, or None if no run has read it."""
        return self._contents.get(data.source)

    def known(self, key: Hashable) -> Hashable:
        """Return the hash of a file's contents if a run has read it, and otherwise `key` itself."""
        return self._contents.get(key, key)

    def origin(self, model: str, seed: int) -> Hashable:
        """Return a key for where a network's weights come from.

        In a catalog from `ignoring_code_changes`, all commands give the same key for a seed.
        """
        options = self.model_options[model]
        if not options.command:
            return self.known(weights_key(options, seed))
        revision = self._revisions.get(self.lineage(model)[-1])
        return ("command", seed, revision, options.checkpoint) if revision else ("command", seed)

    def read_for(self, cells: Iterable[Cell]) -> Iterator[tuple[str, Step, Data]]:
        """Yield the key, the step and the options of each auxiliary dataset that these cells' conditions read."""
        if not self.other_data:
            return
        entries = self.entries(cells)
        for key, data in self.other_data.items():
            entry, _, position = key.rpartition("/")
            if entry in entries:
                yield key, steps(self.plan.conditions[entry])[int(position)], data

    def knowing(self, contents: Mapping[Hashable, str]) -> "NetworkCatalog":
        """Return a copy of the catalog that also knows these hashes of files."""
        updated = copy.copy(self)
        updated._contents = {**self._contents, **contents}
        return updated

    def more_differences(self, model: str) -> str:
        needed = "a checkpoint for each of several seeds" if self.is_one_network(model) else "several seeds"
        return (
            f'Give the model {needed}. To judge one network over its examples, write "analysis: {{examples: sampled}}".'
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
        label_steps = [(cell, step) for cell in cells for step in self.steps(cell) if step.chosen_by_label]
        if not label_steps:
            return []
        names = listing(dict.fromkeys(f'"{family_of(cell.condition)}"' for cell, _ in label_steps))
        chosen_aspects = {step.chosen_by_label for _, step in label_steps}
        aspect = "what is done to it" if len(chosen_aspects) > 1 else chosen_aspects.pop()
        return [
            f"Under {names}, each image's true label chooses {aspect}. "
            "No deployed system could do that, and the label may leak into the outputs."
        ]

    def layer_sweep(self, cell: Cell) -> LayerSweep | None:
        resolved = self._resolved_condition(cell)
        return LayerSweep(resolved.entry, *resolved.sweep) if resolved.sweep else None

    def axis_label(self, key: str) -> str:
        return next((f"{key}: {kind.axes[key]}" for kind in KINDS if key in kind.axes), key)

    def whatever_the_code(self) -> "NetworkCatalog":
        """Return a copy of the catalog that identifies Python files by their paths instead of their contents."""
        by_path = copy.copy(self)
        by_path._code = {}
        by_path._revisions = {}
        return by_path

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

    def _resolved_condition(self, cell: Cell) -> Written:
        return self._conditions[cell.model].written[cell.condition.removeprefix(CLEAN_MARK)]

    def _reference_condition(self, cell: Cell) -> Written | None:
        """Return the condition that the cell's measure compares against, if it has one."""
        name = self.measure_options[cell.measure].refers_to
        if name is None:
            return None
        where = "measures", family_of(cell.measure), "from"
        return self._conditions[cell.model].referred(name, f'measure "{cell.measure}"', where)

    def _is_own_source(self, model: str, step: Step, earlier: Sequence[Step]) -> bool:
        """Return whether the step is a transfer attack whose source is the very network that it attacks."""
        if not (step.follows_gradient == "outputs" and step.source) or any(other.is_on_network for other in earlier):
            return False

        def weights_recipe(name: str) -> tuple[object, ...]:
            return self.lineage(name)[-1], self.model_options[name].stop, self.methods(name)

        is_same_network = weights_recipe(model) == weights_recipe(step.source)
        return is_same_network and set(self.seeds(model)) <= set(self.seeds(step.source))

    def _split_resolver(self, *entry: str) -> Meaning:
        """Return a function that resolves split names, and reports errors at this entry of the plan."""
        return lambda split, *keys: self.splits.meaning(split, *entry, *keys)

    def _step_key(self, step: Step) -> Step:
        step = pinned(step.pinned(self.content_of), self._code)
        step = step.referring(steps(self.pinned(step.referred))) if step.referred else step
        return step.with_source("source") if step.source else step

    def _resolve_model(self, name: str, model: Model) -> Model:
        """Return the model's options with split names resolved, and without the name of its training condition."""
        if model.unlearn:
            model = replace(model, unlearn=model.unlearn.spelled(self._split_resolver("models", name, "unlearn")))
        if model.apply:
            with placing("models", family_of(name), "apply"):
                model = replace(model, apply=model.apply.spelled(self._split_resolver("models", name)))
        if model.train is None:
            return model
        split = self.splits.meaning(model.train.split, "models", name, "train", "split")
        return replace(model, train=replace(model.train, split=split, under=None))


def catalog_of(design: Design) -> NetworkCatalog:
    """Return the design's catalog, which must be a `NetworkCatalog`."""
    assert isinstance(design.catalog, NetworkCatalog)
    return design.catalog


def _check_layers(name: str, condition: Condition, layers: Sequence[str], model_label: str) -> None:
    for step in steps(condition):
        step.check_layers(name, layers, model_label)


def other_data(plan: Plan) -> dict[str, Data]:
    """Return the datasets that conditions read besides the models' own, keyed by `CONDITION/STEP_INDEX`."""
    datasets = {}
    for name, condition in plan.conditions.items():
        for position, step in enumerate(steps(condition)):
            if step.other_data:
                datasets[f"{name}/{position}"] = step.other_data
    return datasets
