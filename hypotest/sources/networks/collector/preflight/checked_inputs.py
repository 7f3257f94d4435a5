"""The data and checkpoints that a design needs, read and checked before anything is locked or trained."""

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from hypotest.lab.blocks import blocks_in
from hypotest.lab.conditions.kind import digest_other_data
from hypotest.lab.data.dataset import Dataset
from hypotest.lab.hub import Repository
from hypotest.lab.models.building import same_start
from hypotest.lab.models.inspection.tracing import norm_layers
from hypotest.lab.models.network import Network
from hypotest.lab.models.transformers import settings_of
from hypotest.plan.boundaries import check_resolution
from hypotest.plan.catalog import Cell
from hypotest.plan.design import Claim, Design
from hypotest.registration.entries import InputDigests
from hypotest.sources.networks.collector.cache import Cache
from hypotest.sources.networks.collector.inputs import Inputs, start_of
from hypotest.sources.networks.collector.preflight import overlaps
from hypotest.sources.networks.collector.preflight.gradients import check_gradient
from hypotest.sources.networks.collector.preflight.setting import ModelSetting
from hypotest.sources.networks.collector.start import Made
from hypotest.spec.conditions import steps
from hypotest.spec.data import HUB, Normalize
from hypotest.spec.errors import InputError, blame
from hypotest.spec.flaws import Flaw
from hypotest.spec.models import weights_key
from hypotest.spec.unlearning.kind import Method
from hypotest.spec.wording import family_of, listing
from hypotest.trials.manifest import model_warnings


class CheckedInputs(Inputs):
    """Each mapping has an entry for each model that some trial measures, or needs as a source."""

    def __init__(self, design: Design, cache: Cache) -> None:
        super().__init__(design, cache, digests={}, starts={})
        self.data: dict[str, Dataset] = {}
        self.normalize: dict[str, Normalize] = {}
        self.settings: dict[str, ModelSetting] = {}
        self.cautions: dict[str, dict[str, None]] = {name: {} for name in design.models}
        self.flaws: dict[Flaw, None] = {}
        self._own_cells: dict[str, list[Cell]] = {name: [] for name in design.models}
        for cell in design.cells:
            self._own_cells[cell.model].append(cell)
        for name in design.models:
            options = design.plan.models[name].data
            with blame("models", name, "data"):
                data = self.data[name] = cache.data(options)
                data.normalization(options.normalize)
            setting = self.settings[name] = ModelSetting(name, data, self._catalog, cache)
            weights, model = self._check_weights(name), design.plan.models[name]
            is_from_hub = model.architecture.startswith(HUB)
            settings = settings_of(Repository(model.architecture, cache.locate, model.options)) if is_from_hub else ""
            self.digests[name] = InputDigests(
                data=data.digest,
                weights=weights,
                others=self._check_others(name),
                settings=settings,
                columns=data.table_digest,
                start=self.starts[name].digest if name in self.starts else "",
            )
            setting.check_training()
            self._note(name, setting.check_unlearning())
        for name, setting in self.settings.items():
            self._note(name, setting.check_under(self._own_cells[name]))
        for cell in design.cells:
            self._note(cell.model, self.settings[cell.model].check(cell))
            self._note(cell.model, overlaps.findings(cell, self.settings[cell.model], design))
        for claim in design.claims:
            if (unit := design.unit_of(claim)) != "seed" and min(map(self.units, claim.cells)) < 2:
                problem = f'hypothesis "{claim.name}" is scored on one {unit}, and a test needs two.'
                raise InputError(problem, "Widen its split, or choose another unit.").at("hypotheses", claim.name)
            self._check_batches(claim)
        check_resolution(design, self.examples)

    def warnings(self) -> list[str]:
        return model_warnings(self.cautions)

    def units(self, cell: Cell) -> int:
        """The number of differences that a cell gives for one network."""
        by_class = self.design.plan.analysis.unit == "class"
        return self.settings[cell.model].classes(self._catalog.measure(cell).split) if by_class else self.examples(cell)

    def examples(self, cell: Cell) -> int:
        return self.settings[cell.model].sizes[self._catalog.measure(cell).split]

    def has_copies(self, cell: Cell) -> bool:
        """Return whether some of the examples that a cell is scored on are copies of others."""
        return self.settings[cell.model].view(self._catalog.measure(cell).split).copies > 0

    def take(self, origin: str, seed: int, path: Path, earlier_key: dict[str, str] | None) -> None:
        """Check the checkpoint that a model's command has written, and note it among those that are `made`."""
        self.made[origin, seed] = Made(path, "")
        try:
            for name in (name for name in self.design.models if self._catalog.lineage(name)[-1] == origin):
                with blame("models", family_of(origin), "checkpoint"):
                    network, digest, _ = self._load(name, seed)
                    self._check_network(name, network)
                self.made[origin, seed] = Made(path, digest, earlier_key)
        except InputError:
            del self.made[origin, seed]
            raise

    def _check_batches(self, claim: Claim) -> None:
        for comparison in claim.comparisons if self.design.takes_examples else ():
            size = self._catalog.cluster(comparison.cells)
            views = (self.settings[cell.model].view(self._catalog.measure(cell).split) for cell in comparison.cells)
            if size and any(len(blocks_in(images, size).unique()) < 2 for images in views):
                raise InputError(
                    f'in "{comparison.label}" all examples lie in one batch of {size:,}, and a test needs two or more.',
                    "Choose a smaller batch. Where two sizes are compared, let one divide the other.",
                ).at("hypotheses", claim.name)

    def _check_network(self, name: str, network: Network) -> None:
        self.normalize[name] = network.normalize
        self.cautions[name] |= dict.fromkeys(network.cautions)
        model, data = self.design.plan.models[name], self.data[name]
        if any(isinstance(method, Method) and method.norm_mode == "train" for method in self._catalog.methods(name)):
            layers = norm_layers(network.module)
            if frozen := [site for site in network.sites if not hasattr(layers.get(site), "momentum")]:
                self.cautions[name][
                    f"norm_mode: train cannot move the statistics of frozen layers: {listing(frozen, 3)}."
                ] = None
        self._note_flaws(name, (*network.flaws, *data.flaws, *self._unknown_scale(name, network)))
        self._note_flaws(name, check_gradient(name, network, self))
        if not model.train:
            self._note_flaws(name, self._guesses(name, network))
        listed = (step for condition in self.design.plan.conditions.values() for step in steps(condition))
        if any(step.follows_gradient == "features" and step.source == name for step in listed):
            network.require_features()
        for cell in self._own_cells[name]:
            measure = self._catalog.measure(cell)
            # As the plan writes it: on a network whose statistics are out of reach, a swap would seem to do nothing.
            swaps = any(step.estimate for step in (*self._catalog.written(cell), *self._catalog.all_steps(cell)))
            if measure.statistics in ("given", "stored") or swaps:
                network.require_swappable()
            if measure.reads_features:
                network.require_features()

    def _unknown_scale(self, name: str, network: Network) -> Iterator[Flaw]:
        """Ask whether images hold pixel levels, where the answer decides what the network gets."""
        model, data = self.design.plan.models[name], self.data[name]
        if data.scale == "guessed":
            matters = model.data.normalize == "none" and not model.train
        else:
            is_given = model.data.normalize != "none" and network.normalize != data.normalization(None)
            matters = data.scale == "open" and is_given and max(*network.normalize.mean, *network.normalize.std) <= 2
        if matters:
            yield Flaw(
                "The images have values up to 255 but are not stored in 8 bits, and only the author knows which scale "
                "the network expects.",
                'Give the data "values: pixels" to divide them by 255, or "values: numbers" to leave them as they are.',
                where=("data",),
            )

    def _guesses(self, name: str, network: Network) -> Iterator[Flaw]:
        """What hypotest chose about the data of a network that was trained elsewhere, and cannot know."""
        model, data = self.design.plan.models[name], self.data[name]
        is_open = model.data.normalize is None and data.values not in ("normalized", "records")
        if is_open and (model.checkpoint or network.normalize == data.normalization(None)):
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
        measure, listed = self._catalog.measure(cell), self._catalog.steps(cell)
        is_attacked = cell.model != name or any(step.follows_gradient == "outputs" for step in listed)
        if flaw.name == "spare_outputs":
            return is_attacked or measure.scores_head
        if flaw.name == "sigmoid_outputs":
            return is_attacked or measure.reads_probabilities
        return True

    def _check_others(self, name: str) -> dict[str, str]:
        """The digests of the other data that the model's conditions read."""
        digests = {}
        for key, step, _ in self._catalog.read_for(self._own_cells[name]):
            with blame("conditions", key.rpartition("/")[0], *step.other_data_key):
                digests[key] = digest_other_data(step, self.settings[name])
        return digests

    def _note(self, name: str, found: Iterable[str | Flaw]) -> None:
        for each in found:
            if isinstance(each, Flaw):
                self.flaws[each] = None
            else:
                self.cautions[name][each] = None

    def _check_weights(self, name: str) -> dict[int, str]:
        model = self.design.plan.models[name]
        if model.train:
            with blame("models", name):
                self._note_flaws(name, same_start(model, self.data[name], self.cache.code))
                self._check_network(name, network := self.network(name, 0))
            if not model.is_built_in:
                self.starts[name] = start_of(network)
            return {}
        if model.command:  # whose checkpoints are looked at once they are written
            with blame("models", name, "architecture"):
                self._check_network(name, self.network(name, 0))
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
