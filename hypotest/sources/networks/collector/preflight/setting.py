"""What only the data can tell about a model's trials: that splits hold images, and that each kind suits them."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import replace

from hypotest.lab.conditions.kind import Use
from hypotest.lab.conditions.kind import check as check_step
from hypotest.lab.data.dataset import Dataset
from hypotest.lab.data.readers.corrupted import CorruptedFile
from hypotest.lab.data.splits import View, view
from hypotest.lab.measures.kind import check as check_measure
from hypotest.lab.subjects import ONLY_OUTPUTS
from hypotest.lab.training.augmentation import require_images
from hypotest.plan.catalog import Cell
from hypotest.sources.networks.catalog import NetworkCatalog
from hypotest.sources.networks.collector.cache import Cache
from hypotest.spec.conditions.kind import Step
from hypotest.spec.data import Data
from hypotest.spec.errors import InputError, blame
from hypotest.spec.flaws import Flaw
from hypotest.spec.splits import steps_of
from hypotest.spec.wording import counted, listing


class ModelSetting:
    """One model with its data: the `Setting` in which the torch halves of kinds check themselves."""

    def __init__(self, model: str, data: Dataset, catalog: NetworkCatalog, cache: Cache) -> None:
        self.model, self.data, self.train = model, data, catalog.model_options[model].train
        self.by_example = catalog.plan.analysis.unit == "example"
        self.sizes = {name: len(split) for name, split in data.splits.items()}
        """The sizes of train and test, and of each split that was checked."""
        self._catalog, self._cache, self._views = catalog, cache, functools.cache(self._checked_view)
        self._overlaps: dict[tuple[str, str], int] = {}

    def view(self, split: str) -> View:
        return self._views(split)

    def overlap(self, split: str, other: str) -> int:
        """Return the number of a split's examples whose input is also in the other split."""
        if (split, other) not in self._overlaps:
            self._overlaps[split, other] = self.view(split).found_in(self.view(other))
        return self._overlaps[split, other]

    def meaning(self, split: str) -> str:
        return self._catalog.splits.meaning(split)

    def data_of(self, model: str) -> Dataset:
        return self.other_data(self._catalog.plan.models[model].data)

    def other_data(self, options: Data) -> Dataset:
        return self._cache.data(options)

    def corrupted(self, options: Data) -> CorruptedFile:
        return self._cache.corrupted(options.path)

    def check(self, cell: Cell) -> Iterator[str | Flaw]:
        """Hold a cell's measure and condition against the data. Yields cautions and flaws."""
        measure, listed, entry = self._catalog.measure(cell), self._catalog.steps(cell), self._catalog.entry(cell)
        with blame("measures", cell.measure):
            for split in measure.splits:
                self.view(split)
            of_measure = list(check_measure(measure, self, cell.measure))
            of_measure += self._check_steps(measure.referred, entry, cell.condition, cell.measure, measure.splits)
            if any(step.cluster for step in listed) and not (
                measure.is_own or (measure.reads_outputs and not measure.reads_features)
            ):
                raise InputError(
                    ONLY_OUTPUTS, f'Take a measure of the outputs under "{entry}", such as accuracy or ece.'
                )
        for where, found in (
            (("conditions", entry), self._check_steps(listed, entry, cell.condition, cell.measure, measure.splits)),
            (("measures", cell.measure), of_measure),
        ):
            yield from (each if isinstance(each, str) else replace(each, cells=(cell,), where=where) for each in found)

    def check_under(self, cells: Sequence[Cell]) -> Iterator[str | Flaw]:
        """Hold what the model is trained under against the data. `cells` are the model's own."""
        train, listed = self._catalog.plan.models[self.model].train, self._catalog.under(self.model)
        if not (train and train.under):
            return
        yield from self._check_steps(listed, train.under, train.under)
        swaps = any(step.estimate for cell in cells for step in self._catalog.steps(cell))
        if (swaps or self._catalog.methods(self.model)) and not all(step.is_white_box for step in listed):
            yield f'It is trained under "{train.under}", but swaps and unlearning read the data as it was before that.'

    def _check_steps(
        self, listed: tuple[Step, ...], entry: str, name: str, measure: str = "", splits: tuple[str, ...] = ()
    ) -> list[str | Flaw]:
        uses = ((step, Use(name, listed[:i], listed[i + 1 :], measure, splits)) for i, step in enumerate(listed))
        with blame("conditions", entry):
            found = [own for step, use in uses for own in check_step(step, self, use)]
        referred = (step.referred for step in listed if step.referred)
        return found + [own for others in referred for own in self._check_steps(others, entry, name, measure, splits)]

    def check_training(self) -> None:
        if (train := self.train) is None:
            return
        with blame("models", self.model, "train"):
            if len(self.view(train.split)) < 2:
                raise InputError(f"{self.named(train.split)} has one image, too few to train on.", "Widen it.")
            require_images(train.augment, self.data.shape)

    def check_unlearning(self) -> Iterator[str]:
        """Hold the splits of each unlearning method against the data, and yield cautions."""
        for name in self._catalog.lineage(self.model):
            model = self._catalog.model_options[name]
            if not (method := model.unlearn):
                continue
            with blame("models", name, "unlearn"):
                require_images(method.augment, self.data.shape)
                forget = self.view(method.forget)
                retain = self.view(method.retain) if method.reads_retained else None
                if retain and retain.root is not forget.root:
                    raise InputError("one of forget and retain is of train, the other of test.", "Take both of train.")
                if retain and (shared := retain.shared_with(forget)):
                    remedy = "Define the retained images as the rest: retain: {of: train, without: forget}."
                    raise InputError(f"{shared:,} images are both to be forgotten and to be retained.", remedy)
            seen = forget.shared_with(self.view(model.train.split)) if model.train else len(forget)
            if seen < len(forget):
                yield f"{len(forget) - seen:,} of the {len(forget):,} images that it forgets were never trained on."

    def classes(self, split: str) -> int:
        return len(self.view(split).labels.cpu().unique())

    def largest_shares(self) -> dict[str, float]:
        """For each checked split of several classes, the share of its largest: what guessing that class would score."""
        splits = [split for split in self.sizes if split != "train" or self.data.division != "none"]
        counts = {split: self.view(split).labels.cpu().unique(return_counts=True)[1] for split in splits}
        return {split: int(sizes.max()) / int(sizes.sum()) for split, sizes in counts.items() if len(sizes) > 1}

    def _checked_view(self, split: str) -> View:
        root, selections = steps_of(split)
        if root == "train" and self.data.division == "none":
            problem = f'this needs training images, but the data of model "{self.model}" has "test_share: 1".'
            raise InputError(problem, 'Leave some for it, as with "test_share: 0.8".')
        where = self._catalog.splits.name(split)
        present = self.data.splits[root].labels.cpu().unique().tolist()
        named = {label for selection in selections for label in selection.classes or selection.except_ or ()}
        last = max((example for selection in selections for example in selection.examples or ()), default=0)
        for selection in selections:
            if selection.without:
                self.view(selection.without)
        images = view(self.data, split)
        if last >= self.sizes[root]:
            problem = f"{self.named(split)} names example {last}, but {root} has {self.sizes[root]:,} images."
            error = InputError(problem, "Count them from 0, in the order of the data's files.")
        elif unknown := sorted(named.difference(present)):
            error = InputError(
                f"{self.named(split)} names class {unknown[0]}, which its {root} images do not have.",
                f"They have {counted(len(present), 'class', 'classes')}: {listing(present, 12)}.",
            )
        elif not len(images):
            error = InputError(f"{self.named(split)} has no images.", "Widen it.")
        else:
            self.sizes[split] = len(images)
            return images
        raise error.at("splits", where) if where in self._catalog.plan.splits else error

    def named(self, split: str) -> str:
        name = self._catalog.splits.name(split)
        return (f'the split "{name}"' if name else "the split") + f' of model "{self.model}"'
