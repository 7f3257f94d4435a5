"""Load and validate all the data and checkpoints of a design, before anything is locked or trained."""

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
from hypotest.sources.networks.collector.assignment import Made
from hypotest.sources.networks.collector.cache import Cache
from hypotest.sources.networks.collector.inputs import Inputs, start_of
from hypotest.sources.networks.collector.preflight import overlaps
from hypotest.sources.networks.collector.preflight.gradients import check_gradient
from hypotest.sources.networks.collector.preflight.setting import ModelSetting
from hypotest.spec.conditions import steps
from hypotest.spec.data import HUB, Normalize
from hypotest.spec.errors import InputError, blame
from hypotest.spec.flaws import Flaw
from hypotest.spec.models import weights_key
from hypotest.spec.unlearning.kind import Method
from hypotest.spec.wording import family_of, listing
from hypotest.trials.manifest import model_warnings


class CheckedInputs(Inputs):
    """The inputs of a design, all loaded and validated by the constructor.

    Each mapping by model has an entry for every model that is measured or is needed as a source model.

    Attributes:
        data: Each model's dataset.
        normalize: The input normalisation of each model's network.
        model_contexts: Each model's `ModelDataContext`.
        warnings_by_model: The warnings about each model, as an ordered set.
        flaws: The flaws that were found, as an ordered set.

    Raises:
        InputError: At the first mistake in the data, the checkpoints or the plan's use of them.
    """

    def __init__(self, design: Design, cache: Cache) -> None:
        super().__init__(design, cache, digests={}, starts={})
        self.data: dict[str, Dataset] = {}
        self.normalize: dict[str, Normalize] = {}
        self.settings: dict[str, ModelSetting] = {}
        self.cautions: dict[str, dict[str, None]] = {name: {} for name in design.models}
        self.flaws: dict[Flaw, None] = {}
        self._cells_by_model: dict[str, list[Cell]] = {name: [] for name in design.models}
        for cell in design.cells:
            self._cells_by_model[cell.model].append(cell)
        for name in design.models:
            options = design.plan.models[name].data
            with blame("models", name, "data"):
                data = self.data[name] = cache.data(options)
                data.normalization(options.normalize)
            context = self.settings[name] = ModelSetting(name, data, self._catalog, cache)
            weight_hashes = self._check_weights(name)
            model = design.plan.models[name]
            is_from_hub = model.architecture.startswith(HUB)
            hub_settings = (
                settings_of(Repository(model.architecture, cache.locate, model.options)) if is_from_hub else ""
            )
            self.digests[name] = InputDigests(
                data=data.digest,
                weights=weight_hashes,
                others=self._check_auxiliary_data(name),
                settings=hub_settings,
                columns=data.table_digest,
                start=self.starts[name].digest if name in self.starts else "",
            )
            context.check_training()
            self._record_issues(name, context.check_unlearning())
        for name, context in self.settings.items():
            self._record_issues(name, context.check_under(self._cells_by_model[name]))
        for cell in design.cells:
            self._record_issues(cell.model, self.settings[cell.model].check(cell))
            self._record_issues(cell.model, overlaps.findings(cell, self.settings[cell.model], design))
        for claim in design.claims:
            unit = design.unit_of(claim)
            if unit != "seed" and min(map(self.units, claim.cells)) < 2:
                problem = f'hypothesis "{claim.name}" is scored on one {unit}, and a test needs two.'
                raise InputError(problem, "Widen its split, or choose another unit.").at("hypotheses", claim.name)
            self._check_batches(claim)
        check_resolution(design, self.examples)

    def warnings(self) -> list[str]:
        return model_warnings(self.cautions)

    def units(self, cell: Cell) -> int:
        """Return the number of classes or examples that a cell is scored on, whichever is the unit of analysis."""
        by_class = self.design.plan.analysis.unit == "class"
        return self.settings[cell.model].classes(self._catalog.measure(cell).split) if by_class else self.examples(cell)

    def examples(self, cell: Cell) -> int:
        return self.settings[cell.model].sizes[self._catalog.measure(cell).split]

    def has_copies(self, cell: Cell) -> bool:
        """Return whether some of the examples that a cell is scored on are duplicates of others."""
        return self.settings[cell.model].view(self._catalog.measure(cell).split).copies > 0

    def take(self, origin: str, seed: int, path: Path, earlier_key: dict[str, str] | None) -> None:
        """Validate the checkpoint that a model's command wrote, and add it to `command_checkpoints`."""
        self.made[origin, seed] = Made(path, "")  # `_load` takes the path from here.
        try:
            for name in self.design.models:
                if self._catalog.lineage(name)[-1] != origin:
                    continue
                with blame("models", family_of(origin), "checkpoint"):
                    network, digest, _ = self._load(name, seed)
                    self._check_network(name, network)
                self.made[origin, seed] = Made(path, digest, earlier_key)
        except InputError:
            del self.made[origin, seed]
            raise

    def _check_batches(self, claim: Claim) -> None:
        """Raise if test-time adaptation puts all examples of a comparison in one batch, which cannot be resampled."""
        if not self.design.takes_examples:
            return
        for comparison in claim.comparisons:
            size = self._catalog.cluster(comparison.cells)
            views = (self.settings[cell.model].view(self._catalog.measure(cell).split) for cell in comparison.cells)
            if size and any(len(blocks_in(images, size).unique()) < 2 for images in views):
                raise InputError(
                    f'in "{comparison.label}" all examples lie in one batch of {size:,}, and a test needs two or more.',
                    "Choose a smaller batch. Where two sizes are compared, let one divide the other.",
                ).at("hypotheses", claim.name)

    def _check_network(self, name: str, network: Network) -> None:
        """Record a network's warnings and flaws, and raise if it cannot support the plan's conditions and measures."""
        self.normalize[name] = network.normalize
        self.cautions[name] |= dict.fromkeys(network.cautions)
        model = self.design.plan.models[name]
        data = self.data[name]
        if any(isinstance(method, Method) and method.norm_mode == "train" for method in self._catalog.methods(name)):
            layers = norm_layers(network.module)
            frozen = [site for site in network.sites if not hasattr(layers.get(site), "momentum")]
            if frozen:
                warning = f"norm_mode: train cannot move the statistics of frozen layers: {listing(frozen, 3)}."
                self.cautions[name][warning] = None
        self._record_network_flaws(name, (*network.flaws, *data.flaws, *self._ambiguous_scale_flaws(name, network)))
        self._record_network_flaws(name, check_gradient(name, network, self))
        if not model.train:
            self._record_network_flaws(name, self._guessed_preprocessing_flaws(name, network))
        plan_steps = (step for condition in self.design.plan.conditions.values() for step in steps(condition))
        if any(step.follows_gradient == "features" and step.source == name for step in plan_steps):
            network.require_features()
        for cell in self._cells_by_model[name]:
            measure = self._catalog.measure(cell)
            # Include the steps as written. If the network's statistics are inaccessible, the resolved condition
            # has no swap, and the swap would wrongly appear to have no effect.
            swaps_statistics = any(
                step.estimate for step in (*self._catalog.written(cell), *self._catalog.all_steps(cell))
            )
            if measure.statistics in ("given", "stored") or swaps_statistics:
                network.require_swappable()
            if measure.reads_features:
                network.require_features()

    def _ambiguous_scale_flaws(self, name: str, network: Network) -> Iterator[Flaw]:
        """Yield a flaw if it is unclear whether values are pixel levels, and that changes the network's inputs."""
        model = self.design.plan.models[name]
        data = self.data[name]
        if data.scale == "guessed":
            matters = model.data.normalize == "none" and not model.train
        else:
            has_custom_normalization = model.data.normalize != "none" and network.normalize != data.normalization(None)
            matters = (
                data.scale == "open"
                and has_custom_normalization
                and max(*network.normalize.mean, *network.normalize.std) <= 2
            )
        if matters:
            yield Flaw(
                "The images have values up to 255 but are not stored in 8 bits, and only the author knows which scale "
                "the network expects.",
                'Give the data "values: pixels" to divide them by 255, or "values: numbers" to leave them as they are.',
                where=("data",),
            )

    def _guessed_preprocessing_flaws(self, name: str, network: Network) -> Iterator[Flaw]:
        """Yield a flaw for each choice about the data that hypotest had to guess for a network trained elsewhere."""
        model = self.design.plan.models[name]
        data = self.data[name]
        is_unspecified = model.data.normalize is None and data.values not in ("normalized", "records")
        if is_unspecified and (model.checkpoint or network.normalize == data.normalization(None)):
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

    def _record_network_flaws(self, name: str, flaws: Iterable[Flaw]) -> None:
        """Record each flaw of a model's network with the cells that it affects. A flaw that affects none is dropped."""
        for flaw in flaws:
            dependent_cells = (cell for cell in self.design.cells if name in (cell.model, *self._catalog.sources(cell)))
            cells = tuple(cell for cell in dependent_cells if self._affects(flaw, cell, name))
            if cells:
                problem = f'Model "{name}": {flaw.problem}'
                where = "models", name, *flaw.where
                self.flaws[replace(flaw, problem=problem, cells=cells, where=where)] = None

    def _affects(self, flaw: Flaw, cell: Cell, name: str) -> bool:
        """Return whether a flaw of model `name` affects a cell that measures it or uses it as a source model."""
        measure = self._catalog.measure(cell)
        cell_steps = self._catalog.steps(cell)
        is_attacked = cell.model != name or any(step.follows_gradient == "outputs" for step in cell_steps)
        if flaw.name == "spare_outputs":
            return is_attacked or measure.scores_head
        if flaw.name == "sigmoid_outputs":
            return is_attacked or measure.reads_probabilities
        return True

    def _check_auxiliary_data(self, name: str) -> dict[str, str]:
        """Validate the auxiliary data that the model's conditions read, and return its hashes."""
        digests = {}
        for key, step, _ in self._catalog.read_for(self._cells_by_model[name]):
            with blame("conditions", key.rpartition("/")[0], *step.other_data_key):
                digests[key] = digest_other_data(step, self.settings[name])
        return digests

    def _record_issues(self, name: str, issues: Iterable[str | Flaw]) -> None:
        """Record flaws, and warnings about the model `name`."""
        for issue in issues:
            if isinstance(issue, Flaw):
                self.flaws[issue] = None
            else:
                self.cautions[name][issue] = None

    def _check_weights(self, name: str) -> dict[int, str]:
        """Validate a model's network, and return the hash of the weights that each seed loads, if it loads any."""
        model = self.design.plan.models[name]
        if model.train:
            with blame("models", name):
                self._record_network_flaws(name, same_start(model, self.data[name], self.cache.code))
                network = self.network(name, 0)
                self._check_network(name, network)
            if not model.is_built_in:
                self.starts[name] = start_of(network)
            return {}
        if model.command:  # Its checkpoints are validated after the command has written them.
            with blame("models", name, "architecture"):
                self._check_network(name, self.network(name, 0))
            return {}
        digests: dict[Hashable, str] = {}
        first_seed: dict[str, int] = {}
        with blame("models", name, "checkpoint" if model.checkpoint else "architecture"):
            seeds = model.seeds[:1] if model.shares_weights else model.seeds
            for seed in seeds:
                network, digest, _ = self._load(name, seed)
                self._check_network(name, network)
                digests[weights_key(model, seed)] = digest
                if first_seed.setdefault(digest, seed) != seed:
                    raise InputError(
                        f"the checkpoints of seeds {first_seed[digest]} and {seed} hold the very same weights.",
                        "Each seed must be a network of its own, or one network would count as two observations.",
                    )
        return {seed: digests[weights_key(model, seed)] for seed in model.seeds}
