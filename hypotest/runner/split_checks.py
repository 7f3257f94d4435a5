"""What only the data can tell about a design's splits: that they hold images, and that held-out ones are held out."""

from collections.abc import Iterator
from functools import cache

from hypotest.lab.data import Dataset
from hypotest.lab.splits import View, view
from hypotest.plan.catalog import Cell
from hypotest.plan.lab_catalog import LabCatalog
from hypotest.plan.names import family_of
from hypotest.spec.conditions import Sample, Step, Swap, Temperature, Transform, steps
from hypotest.spec.errors import InputError, blame, counted, listing
from hypotest.spec.flaws import Flaw
from hypotest.spec.measures import Membership, Probe
from hypotest.spec.splits import steps_of

_DIVIDE = "Divide the test images: tune: {of: test, part: [0, 0.2]} and held: {of: test, part: [0.2, 1]}"


class ModelSplits:
    """The splits of one model's data."""

    def __init__(self, model: str, data: Dataset, catalog: LabCatalog) -> None:
        self._model, self._data, self._catalog = model, data, catalog
        self.sizes = {name: len(split) for name, split in data.splits.items()}
        """Of the roots, and of each split that was checked."""
        self._view = cache(self._checked_view)

    def check_training(self) -> None:
        train = self._catalog.model_options[self._model].train
        if train is None:
            return
        with blame("models", self._model, "train"):
            if len(self._view(train.split)) < 2:
                raise InputError(f"{self._named(train.split)} has one image, too few to train on.", "Widen it.")
            if train.augment != "none" and len(self._data.shape) != 3:
                problem = f"crops and flips are for images, but this data's examples have the shape {self._data.shape}."
                raise InputError(problem, 'Remove "augment".', where=("augment",))

    def check_unlearning(self) -> Iterator[str]:
        """Yields cautions."""
        for name in self._catalog.lineage(self._model):
            model = self._catalog.model_options[name]
            if not (method := model.unlearn):
                continue
            with blame("models", name, "unlearn"):
                forget = self._view(method.forget)
                retain = self._view(method.retain) if method.reads_retained else None
                if retain and retain.root is not forget.root:
                    raise InputError("one of forget and retain is of train, the other of test.", "Take both of train.")
                if retain and (shared := retain.shared_with(forget)):
                    remedy = "Define the retained images as the rest: retain: {of: train, without: forget}."
                    raise InputError(f"{shared:,} images are both to be forgotten and to be retained.", remedy)
            seen = forget.shared_with(self._view(model.train.split)) if model.train else len(forget)
            if seen < len(forget):
                yield f"{len(forget) - seen:,} of the {len(forget):,} images that it forgets were never trained on."

    def classes(self, split: str) -> int:
        return len(self._view(split).labels.cpu().unique())

    def check(self, cell: Cell) -> None:
        measure = self._catalog.measure(cell)
        with blame("measures", cell.measure):
            scored = self._view(measure.split)
            if isinstance(measure, Probe):
                fit = self._view(measure.fit)
                if shared := fit.shared_with(scored):
                    problem = f'the probe "{cell.measure}" is fitted on {shared:,} of the images that it is scored on.'
                    raise InputError(problem, f"{_DIVIDE}, then write fit: tune, split: held.", where=("fit",))
                if self.classes(measure.fit) < 2:
                    problem = (
                        f'the probe "{cell.measure}" is fitted on {self._named(measure.fit)}, which has one class.'
                    )
                    raise InputError(problem, "Fit it on all classes. It may be scored on one.", where=("fit",))
            if isinstance(measure, Membership) and (shared := self._view(measure.others).shared_with(scored)):
                problem = f'"{cell.measure}" takes {shared:,} images both as members and as others.'
                raise InputError(problem, 'Give it "split", of train, and "others", of test.', where=("others",))
        for step in steps(self._catalog.condition(cell)):
            with blame("conditions", self._catalog.entry(cell)):
                self._check_step(step, cell, scored)
            if isinstance(step, Swap) and step.reads_label:
                with blame("models", self._model, "data"):
                    self._data.class_rows(scored.root)

    def flaws(self, cell: Cell) -> Iterator[Flaw]:
        measure, name = self._catalog.measure(cell), family_of(cell.measure)
        train, scored = self._catalog.model_options[self._model].train, self._view(measure.split)

        def seen(problem: str, remedy: str, *where: str) -> Flaw:
            return Flaw(f'Model "{self._model}": {problem}', remedy, "seen_images", (cell,), where=where)

        if scored.root.name == "test" and self._data.division == "same":
            problem, remedy = "Its test split is its training split over again.", "Give it images of its own."
            yield seen(problem, remedy, "models", self._model, "data")
        if train and scored.root.name == "test" and (shared := self._view(train.split).shared_with(scored)):
            problem = f'It is trained on {shared:,} of the test images that "{name}" is scored on.'
            yield seen(problem, f"{_DIVIDE}. Train on the one, and score the other.", "models", self._model, "train")
        for step in steps(self._catalog.condition(cell)):
            if isinstance(step, Temperature) and not train and self._view(step.temperature.from_).root.name == "train":
                problem = "A temperature is fitted on training images, which the network may have seen."
                yield seen(problem, f"{_DIVIDE}. Fit it on tune.", "conditions", self._catalog.entry(cell))
        if isinstance(measure, Membership) and set(self._view(measure.others).labels.tolist()) != set(
            scored.labels.tolist()
        ):
            yield Flaw(
                f'The members and the others of "{name}" have different classes, which alone can tell them apart.',
                'Give "others" a split of test with the same classes.',
                "unmatched_classes",
                (cell,),
                where=("measures", cell.measure),
            )

    def cautions(self, cell: Cell) -> Iterator[str]:
        if isinstance(measure := self._catalog.measure(cell), Membership):
            others, name = self._view(measure.others), family_of(cell.measure)
            if measure.measure == "membership_tpr" and 0 < measure.fpr * len(others) < 1:
                yield f'"{name}" has {len(others):,} others, so its false-positive rate is 0, not {measure.fpr:g}.'
        for step in steps(self._catalog.condition(cell)):
            if isinstance(step, Transform) and self._data.values != "unit":
                yield f"The data is not pixels in [0, 1], and {step.transform} gets it as it is."

    def largest_shares(self) -> dict[str, float]:
        """For each checked split of several classes, the share of its largest: what guessing that class would score."""
        splits = [split for split in self.sizes if split != "train" or self._data.division != "none"]
        counts = {split: self._view(split).labels.cpu().unique(return_counts=True)[1] for split in splits}
        return {split: int(sizes.max()) / int(sizes.sum()) for split, sizes in counts.items() if len(sizes) > 1}

    def _check_step(self, step: Step, cell: Cell, scored: View) -> None:
        if isinstance(step, Swap) and not isinstance(step.swap, Sample):
            self._view("train")
        if isinstance(step, Swap) and isinstance(sample := step.swap, Sample) and not sample.data:
            held, needed = len(self._view(sample.from_)), sample.images or 2
            if held < needed:
                problem = f"this swap needs {needed:,} images, but {self._named(sample.from_)} has {held:,}."
                raise InputError(problem, "Draw fewer images, or widen the split.")
        if isinstance(step, Temperature):
            fit, train = self._view(step.temperature.from_), self._catalog.model_options[self._model].train
            others = {f'that "{cell.measure}" is scored on': scored}
            others |= {f'that model "{self._model}" is trained on': self._view(train.split)} if train else {}
            for which, other in others.items():
                if shared := fit.shared_with(other):
                    problem = f'under "{cell.condition}" the temperature is fitted on {shared:,} of the images {which}.'
                    raise InputError(problem, f'{_DIVIDE}. Fit it on tune, and give the measure "split: held".')

    def _checked_view(self, split: str) -> View:
        root, selections = steps_of(split)
        if root == "train" and self._data.division == "none":
            problem = f'this needs training images, but the data of model "{self._model}" has "test_share: 1".'
            raise InputError(problem, 'Leave some for it, as with "test_share: 0.8".')
        where = self._catalog.splits.name(split)
        present = self._data.splits[root].labels.cpu().unique().tolist()
        named = {label for selection in selections for label in selection.classes or selection.except_ or ()}
        last = max((example for selection in selections for example in selection.examples or ()), default=0)
        for selection in selections:
            if selection.without:
                self._view(selection.without)
        images = view(self._data, split)
        if last >= self.sizes[root]:
            problem = f"{self._named(split)} names example {last}, but {root} has {self.sizes[root]:,} images."
            error = InputError(problem, "Count them from 0, in the order of the data's files.")
        elif unknown := sorted(named.difference(present)):
            error = InputError(
                f"{self._named(split)} names class {unknown[0]}, which its {root} images do not have.",
                f"They have {counted(len(present), 'class', 'classes')}: {listing(present, 12)}.",
            )
        elif not len(images):
            error = InputError(f"{self._named(split)} has no images.", "Widen it.")
        else:
            self.sizes[split] = len(images)
            return images
        raise error.at("splits", where) if where in self._catalog.plan.splits else error

    def _named(self, split: str) -> str:
        name = self._catalog.splits.name(split)
        return "the split" + f' "{name}"' * bool(name) + f' of model "{self._model}"'
