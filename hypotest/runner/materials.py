"""The data and checkpoints that a design needs, read and checked before anything is locked or trained."""

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import replace

from hypotest.lab.building import same_start
from hypotest.lab.data import Dataset
from hypotest.lab.inspection.tracing import norm_layers
from hypotest.lab.network import Network
from hypotest.lab.splits import view
from hypotest.plan.boundaries import check_resolution
from hypotest.plan.catalog import Cell
from hypotest.plan.design import Design
from hypotest.plan.identity import weights_key
from hypotest.plan.lock import Inputs
from hypotest.runner.image_checks import check_gradient, check_images, described
from hypotest.runner.library import Library
from hypotest.runner.split_checks import ModelSplits
from hypotest.runner.supplies import Supplies, start_of
from hypotest.spec.attacks import Attack, MatchFeatures
from hypotest.spec.conditions import Sample, Swap, steps
from hypotest.spec.data import Normalize
from hypotest.spec.errors import InputError, blame, listing
from hypotest.spec.flaws import Flaw
from hypotest.spec.measures import ClassOffset, Drift, reads_features
from hypotest.tables.trials import model_warnings


class Materials(Supplies):
    """Each mapping has an entry for each model that some trial measures, or needs as a source."""

    def __init__(self, design: Design, library: Library) -> None:
        super().__init__(design, library, inputs={}, starts={})
        self.data: dict[str, Dataset] = {}
        self.normalize: dict[str, Normalize] = {}
        self.splits: dict[str, ModelSplits] = {}
        self.cautions: dict[str, dict[str, None]] = {name: {} for name in design.models}
        self.flaws: dict[Flaw, None] = {}
        self._own_cells: dict[str, list[Cell]] = {name: [] for name in design.models}
        for cell in design.cells:
            self._own_cells[cell.model].append(cell)
        for name in design.models:
            options = design.plan.models[name].data
            with blame("models", name, "data"):
                data = self.data[name] = library.data(options)
                data.normalization(options.normalize)
            self.inputs[name] = Inputs(
                data=data.digest, weights=self._check_weights(name), others=self._check_others(name)
            )
            self.splits[name] = ModelSplits(name, data, self._catalog)
            self.splits[name].check_training()
            self.cautions[name] |= dict.fromkeys(self.splits[name].check_unlearning())
        for cell in design.cells:
            self.splits[cell.model].check(cell)
            self.flaws |= dict.fromkeys(self.splits[cell.model].flaws(cell))
            self.cautions[cell.model] |= dict.fromkeys(self.splits[cell.model].cautions(cell))
        for name in design.models:
            self.cautions[name] |= dict.fromkeys(check_images(name, self))
        for claim in design.claims if design.plan.analysis.unit != "seed" else ():
            if min(map(self.units, claim.cells)) < 2:
                problem = (
                    f'hypothesis "{claim.name}" is scored on one {design.plan.analysis.unit}, and a test needs two.'
                )
                raise InputError(problem, "Widen its split, or choose another unit.").at("hypotheses", claim.name)
        check_resolution(design, self.examples)

    def warnings(self) -> list[str]:
        return model_warnings(self.cautions)

    def units(self, cell: Cell) -> int:
        """The number of differences that a cell gives under `unit: example` or `class`."""
        by_class = self.design.plan.analysis.unit == "class"
        return self.splits[cell.model].classes(self._catalog.measure(cell).split) if by_class else self.examples(cell)

    def examples(self, cell: Cell) -> int:
        return self.splits[cell.model].sizes[self._catalog.measure(cell).split]

    def _check_network(self, name: str, network: Network) -> None:
        self.normalize[name] = network.normalize
        self.cautions[name] |= dict.fromkeys(network.cautions)
        model, data = self.design.plan.models[name], self.data[name]
        if any(method.norm_mode == "train" for method in self._catalog.methods(name)):
            layers = norm_layers(network.module)
            if frozen := [site for site in network.sites if not hasattr(layers.get(site), "momentum")]:
                self.cautions[name][
                    f"norm_mode: train cannot move the statistics of frozen layers: {listing(frozen, 3)}."
                ] = None
        self._note_flaws(name, (*network.flaws, *check_gradient(name, network, self)))
        if not model.train:
            self._note_flaws(name, self._guesses(name))
        if model.pretrained and model.data.normalize is None and network.normalize == data.normalization(None):
            self.cautions[name]["Its inputs are normalised by the training split's own mean and spread."] = None
        if any(
            isinstance(step, MatchFeatures) and step.source == name for step in self.design.plan.conditions.values()
        ):
            network.require_features()
        for cell in self._own_cells[name]:
            measure = self._catalog.measure(cell)
            # As the plan writes it: on a network whose statistics are out of reach, a swap would seem to do nothing.
            written = steps(self.design.plan.conditions[self._catalog.entry(cell)])
            if isinstance(measure, ClassOffset | Drift) or any(isinstance(step, Swap) for step in written):
                network.require_swappable()
            if reads_features(measure):
                network.require_features()

    def _guesses(self, name: str) -> Iterator[Flaw]:
        """What hypotest chose about the data of a network that was trained elsewhere, and cannot know."""
        model, data = self.design.plan.models[name], self.data[name]
        if model.checkpoint and model.data.normalize is None and data.values != "normalized":
            yield Flaw(
                'The plan gives no "normalize", and only the author knows which inputs the checkpoint was trained on.',
                'Give the data "normalize: {mean: [...], std: [...]}" as in its training, or "normalize: none".',
                where=("data",),
            )
        if data.guessed_size:
            problem = "The images have several sizes, and only the author knows which the network was trained on."
            yield Flaw(problem, 'Give the data "size", and "resize" if its training had one.', where=("data",))
        if model.checkpoint and data.division == "drawn":
            yield Flaw(
                "The data has no test split, so hypotest drew one. The checkpoint may have been trained on it.",
                'Give data with its own test split. If all of it is unseen, write "test_share: 1".',
                "own_split",
                where=("data",),
            )

    def _note_flaws(self, name: str, flaws: Iterable[Flaw]) -> None:
        """Give each flaw of a model's network the cells that it bears on, if there are any."""
        for flaw in flaws:
            resting = (cell for cell in self.design.cells if name in (cell.model, *self._catalog.sources(cell)))
            if cells := tuple(cell for cell in resting if self._bears_on(flaw, cell, name)):
                problem, where = f'Model "{name}": {flaw.problem}', ("models", name, *flaw.where)
                self.flaws[replace(flaw, problem=problem, cells=cells, where=where)] = None

    def _bears_on(self, flaw: Flaw, cell: Cell, name: str) -> bool:
        measure, listed = self._catalog.measure(cell), steps(self._catalog.condition(cell))
        is_attacked = cell.model != name or any(isinstance(step, Attack) for step in listed)
        if flaw.name == "spare_outputs":
            return is_attacked or measure.scores_head
        if flaw.name == "sigmoid_outputs":
            return is_attacked or (measure.scores_head and measure.measure != "accuracy")
        return True

    def _check_others(self, name: str) -> dict[str, str]:
        """The digests of the other data that the model's conditions read."""
        digests = {}
        for key, step, options in self._catalog.read_for(self._own_cells[name]):
            if isinstance(step, Swap) and isinstance(step.swap, Sample):
                with blame("conditions", key.rpartition("/")[0], "swap", "data"):
                    digests[key] = self._check_sample(step.swap, self.library.data(options), name)
            else:
                with blame("conditions", key.rpartition("/")[0], "path"):
                    digests[key] = self.library.corrupted(options.path).digest
        return digests

    def _check_sample(self, sample: Sample, other: Dataset, name: str) -> str:
        assert sample.data
        if (other.shape, other.values) != ((own := self.data[name]).shape, own.values):
            raise InputError(
                f'{sample.data.title} has {described(other)}, but model "{name}" takes {described(own)}.',
                'Give it a "size" and "channels" that match, and values in the same range.',
            )
        if (held := len(view(other, self._catalog.splits.meaning(sample.from_)))) < (sample.images or 0):
            raise InputError(
                f"this swap needs {sample.images:,} images, but that split has {held:,}.", "Draw fewer images."
            )
        return other.digest

    def _check_weights(self, name: str) -> dict[int, str]:
        model = self.design.plan.models[name]
        if model.train:
            with blame("models", name):
                self._note_flaws(name, same_start(model, self.data[name], self.library.code))
                self._check_network(name, network := self.network(name, 0))
            if not model.is_built_in:
                self.starts[name] = start_of(network)
            return {}
        digests: dict[Hashable, str] = {}
        first_seed: dict[str, int] = {}
        with blame("models", name, "checkpoint" if model.checkpoint else "architecture"):
            for seed in model.seeds[:1] if model.shares_weights else model.seeds:
                network, digest, _ = self._load(name, seed)
                self._check_network(name, network)
                digests[weights_key(model, seed)] = digest
                if first_seed.setdefault(digest, seed) != seed:
                    raise InputError(
                        f"the checkpoints of seeds {first_seed[digest]} and {seed} hold the very same weights.",
                        "Each seed must be a network of its own, or one network would count as two observations.",
                    )
        return {seed: digests[weights_key(model, seed)] for seed in model.seeds}
