"""Check a model's splits, conditions and measures against its actual data.

This includes checking that the examples on which a cell is scored were not trained on, and are not duplicates of each
other. Examples are compared by content, because files often repeat a row or contain it in both splits.
"""

import functools
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace

import torch

from hypotest.lab.conditions.base import StepUsage, validate_step
from hypotest.lab.data.dataset import Dataset
from hypotest.lab.data.readers.corrupted import CorruptedFile
from hypotest.lab.data.splits import SplitView, select_split
from hypotest.lab.intervened_model import ADAPTED_OUTPUTS_ONLY_MESSAGE
from hypotest.lab.language_models import require_single_token_answers, validate_answers_for_cell
from hypotest.lab.measures.base import validate_measure
from hypotest.lab.model_context import SPLIT_TEST_SET_REMEDY
from hypotest.lab.training.augmentation import require_images
from hypotest.plan.catalog import Cell
from hypotest.plan.design import Design
from hypotest.sources.networks.catalog import NetworkCatalog, get_network_catalog
from hypotest.sources.networks.collector.cache import ResourceCache
from hypotest.spec.conditions.ablation import ResolvedAblation
from hypotest.spec.conditions.adapt import AdaptationStep
from hypotest.spec.conditions.base import Step
from hypotest.spec.conditions.swap import Swap
from hypotest.spec.data import DataOptions
from hypotest.spec.errors import InputError, locate_errors_at, locate_errors_under
from hypotest.spec.flaws import Flaw
from hypotest.spec.formatting import format_count, format_list, strip_sweep_label
from hypotest.spec.notes import Note
from hypotest.spec.splits import parse_canonical_split
from hypotest.spec.targets import ONLY_CLASSES, require_target_type

TOLERATED_OVERLAP_FRACTION = 0.01
"""The fraction of test examples that may be duplicates, or also be in the training data, before that is a flaw.

A smaller fraction gives only a warning, because several well-known datasets have a few such examples.
"""

_OWN_TRAINING_REMEDY = "Train the model with your own script, and load the result."


class ModelDataContext:
    """One model with its data.

    It implements the lab's `ModelContext` protocol, through which the torch implementation of each kind validates its
    options. The `check` methods raise `InputError` for a mistake, and yield warnings and flaws.
    """

    def __init__(self, model: str, data: Dataset, catalog: NetworkCatalog, cache: ResourceCache) -> None:
        self.model = model
        self.data = data
        self.train = catalog.model_options[model].train
        """The model's training options, or None if it has none."""
        self.paired_by_example = catalog.plan.analysis.unit == "example"
        self.samples_examples = catalog.plan.analysis.examples == "sampled"
        """Whether the analysis treats the scored examples as a random sample."""
        # Some measures are biased on a small split. The first version of the decision rule ignored that bias. In a plan
        # that was locked under a later version, a split that is too small for such a measure is an error.
        self.refuses_biased_samples = catalog.plan.analysis.accounts_for_measure_bias
        self.sizes = {name: len(split) for name, split in data.splits.items()}
        """The number of examples in train, in test, and in each split that has been checked."""
        self._catalog = catalog
        self._cache = cache
        self._cached_checked_view = functools.cache(self._checked_view)
        self._overlap_counts: dict[tuple[str, str], int] = {}

    def view(self, split: str) -> SplitView:
        """Return the examples of the split with this canonical name, which is validated on first use."""
        return self._cached_checked_view(split)

    def count_overlap(self, split: str, other: str) -> int:
        """Return the number of examples in `split` whose input also occurs in `other`."""
        if (split, other) not in self._overlap_counts:
            self._overlap_counts[split, other] = self.view(split).count_inputs_in(self.view(other))
        return self._overlap_counts[split, other]

    def resolve_split(self, split: str) -> str:
        return self._catalog.splits.resolve(split)

    def dataset_of(self, model: str) -> Dataset:
        return self.load_extra_data(self._catalog.plan.models[model].data)

    def load_extra_data(self, options: DataOptions) -> Dataset:
        return self._cache.load_dataset(options)

    def open_corrupted_file(self, options: DataOptions) -> CorruptedFile:
        return self._cache.load_corrupted(options.path)

    def load_direction(self, path: str) -> torch.Tensor:
        return self._cache.load_direction(path)

    def check_cell(self, cell: Cell) -> Iterator[Note | Flaw]:
        """Check a cell's measure and condition against the data, and yield warnings and flaws."""
        measure = self._catalog.measure(cell)
        cell_steps = self._catalog.steps(cell)
        name_in_plan = self._catalog.condition_name_in_plan(cell)
        with locate_errors_under("measures", cell.measure):
            for split in measure.splits:
                self.view(split)
            validate_answers_for_cell(measure, cell_steps, self.data, self._cache.user_code, cell.measure)
            measure_issues = list(validate_measure(measure, self, cell.measure))
            # Some measures compare the outputs with those under a reference condition, whose steps are checked too.
            measure_issues += self._check_steps(
                measure.reference_steps, name_in_plan, cell.condition, cell.measure, measure.splits
            )
            if any(isinstance(step, AdaptationStep) for step in cell_steps) and not (
                measure.is_custom or (measure.reads_outputs and not measure.reads_features)
            ):
                raise InputError(
                    ADAPTED_OUTPUTS_ONLY_MESSAGE,
                    f'Under "{name_in_plan}", use a measure of the outputs, such as accuracy or ece.',
                    code="adapted_outputs_only",
                )
        condition_issues = self._check_steps(cell_steps, name_in_plan, cell.condition, cell.measure, measure.splits)
        for where, issues in (
            (("conditions", name_in_plan), condition_issues),
            (("measures", cell.measure), measure_issues),
        ):
            for issue in issues:
                yield replace(issue, cells=(cell,), where=where) if isinstance(issue, Flaw) else issue

    def check_training_condition(self, cells: Sequence[Cell]) -> Iterator[Note | Flaw]:
        """Check the condition under which the model is trained against the data. `cells` are the model's cells."""
        train = self._catalog.plan.models[self.model].train
        training_interventions = self._catalog.training_interventions(self.model)
        if not (train and train.condition_name):
            return
        yield from self._check_steps(training_interventions, train.condition_name, train.condition_name)
        swaps_statistics = any(isinstance(step, Swap) for cell in cells for step in self._catalog.steps(cell))
        # A white-box attack is computed on each batch. Any other step replaces the training data itself.
        if (swaps_statistics or self._catalog.derivation_methods(self.model)) and not all(
            step.is_white_box for step in training_interventions
        ):
            yield Note(
                "training_condition_not_applied",
                f'It is trained under condition "{train.condition_name}", but swaps and unlearning use the original '
                "data, without that condition.",
            )

    def _check_steps(
        self,
        step_list: tuple[Step, ...],
        name_in_plan: str,
        resolved_name: str,
        measure_name: str = "",
        splits: tuple[str, ...] = (),
    ) -> list[Note | Flaw]:
        """Return the warnings and flaws of each step, including those of the conditions that the steps refer to.

        The condition's two names differ only for a member of a sweep over layers or heads. For example, `name_in_plan`
        may be `no_head`, and `resolved_name` may be `no_head[L0H1]`.
        """
        issues: list[Note | Flaw] = []
        with locate_errors_under("conditions", name_in_plan):
            for step_index, step in enumerate(step_list):
                earlier_steps, later_steps = step_list[:step_index], step_list[step_index + 1 :]
                usage = StepUsage(resolved_name, earlier_steps, later_steps, measure_name, splits)
                issues += validate_step(step, self, usage)
        for step in step_list:
            if isinstance(step, ResolvedAblation):  # It may patch in the activations of another condition.
                issues += self._check_steps(step.patch_from_steps, name_in_plan, resolved_name, measure_name, splits)
        return issues

    def check_training(self) -> None:
        """Raise if the training split is too small, or if the augmentation does not suit the data."""
        train = self.train
        if train is None:
            return
        with locate_errors_under("models", self.model, "train"):
            if len(self.view(train.split)) < 2:
                problem = f"{self.describe_split(train.split)} has only one example, but training needs at least two."
                raise InputError(problem, "Select more examples for this split.", code="training_split_too_small")
            require_images(train.augment, self.data.shape)
            require_single_token_answers(self.data, "training", _OWN_TRAINING_REMEDY)

    def check_unlearning(self) -> Iterator[Note]:
        """Check the splits of each unlearning method against the data, and yield warnings."""
        for name in self._catalog.model_and_bases(self.model):
            model = self._catalog.model_options[name]
            method = model.unlearn
            if not method:
                continue
            with locate_errors_under("models", name, "unlearn"):
                require_images(method.augment, self.data.shape)
                require_single_token_answers(self.data, "unlearning", _OWN_TRAINING_REMEDY)
                forget = self.view(method.forget)
                retain = self.view(method.retain) if method.reads_retain_set else None
                # Both must be taken from the training data, or both from the test data.
                if retain and retain.whole_split is not forget.whole_split:
                    raise InputError(
                        "one of the forget and retain splits is taken from train, and the other from test.",
                        'Define both with "of: train".',
                        code="forget_retain_roots_differ",
                    )
                n_shared = retain.count_shared_examples(forget) if retain else 0
                if n_shared:
                    remedy = (
                        'Define the retain split as the remaining examples: "retain: {of: train, without: forget}".'
                    )
                    raise InputError(
                        f"{n_shared:,} examples are in both the forget split and the retain split.",
                        remedy,
                        code="forget_retain_overlap",
                    )
            n_trained_on = forget.count_shared_examples(self.view(model.train.split)) if model.train else len(forget)
            if n_trained_on < len(forget):
                n_untrained = len(forget) - n_trained_on
                yield Note(
                    "forget_set_not_trained",
                    f"{n_untrained:,} of the {len(forget):,} examples in its forget split were not used in training.",
                )

    def count_classes(self, split: str) -> int:
        return len(self.view(split).labels.cpu().unique())

    def majority_class_rates(self) -> dict[str, float]:
        """Return the accuracy of always guessing the largest class, for each checked split with several classes."""
        splits = [split for split in self.sizes if split != "train" or self._has_training_split]
        rates = {}
        for split in splits:
            _, class_sizes = self.view(split).labels.cpu().unique(return_counts=True)
            if len(class_sizes) > 1:
                rates[split] = int(class_sizes.max()) / int(class_sizes.sum())
        return rates

    @property
    def _has_training_split(self) -> bool:
        # The type "none" means that no test split was set aside, because all the data is used for testing.
        return self.data.test_split_type != "none"

    def _checked_view(self, split: str) -> SplitView:
        """Return the examples of a split. Raise if it is empty, or selects classes or examples that do not exist."""
        # A split is built from train or test by a series of selections, such as by class or by example index.
        train_or_test, selections = parse_canonical_split(split)
        if train_or_test == "train" and not self._has_training_split:
            problem = f'this needs training examples, but the data of model "{self.model}" has "test_share: 1".'
            raise InputError(
                problem,
                'Keep some examples for training, for example with "test_share: 0.8".',
                code="no_training_split",
            )
        split_name = self._catalog.splits.name_of(split)
        present_labels = self.data.splits[train_or_test].labels.cpu().unique().tolist()
        selected_labels = {label for selection in selections for label in selection.classes or selection.except_ or ()}
        if selected_labels:
            with locate_errors_at("splits", split_name) if split_name in self._catalog.plan.splits else nullcontext():
                subject = f"the selection by class in {self.describe_split(split)}"
                require_target_type(ONLY_CLASSES, self.data.target_type.name, subject)
        max_example_index = max(
            (example for selection in selections for example in selection.examples or ()), default=0
        )
        for selection in selections:
            if selection.without:  # Validate the split whose examples are excluded, too.
                self.view(selection.without)
        split_view = select_split(self.data, split)
        unknown_labels = sorted(selected_labels.difference(present_labels))
        if max_example_index >= self.sizes[train_or_test]:
            problem = (
                f"{self.describe_split(split)} selects example {max_example_index}, "
                f"but {train_or_test} has only {self.sizes[train_or_test]:,} examples."
            )
            error = InputError(
                problem, "Examples are numbered from 0, in the order of the data's files.", code="example_out_of_range"
            )
        elif unknown_labels:
            error = InputError(
                f"{self.describe_split(split)} selects class {unknown_labels[0]}, "
                f"which does not occur in the {train_or_test} data.",
                f"The {train_or_test} data has {format_count(len(present_labels), 'class', 'classes')}: "
                f"{format_list(present_labels, 12)}.",
                code="unknown_class",
            )
        elif not len(split_view):
            error = InputError(
                f"{self.describe_split(split)} is empty.",
                "Change its definition so that it selects some examples.",
                code="empty_split",
            )
        else:
            self.sizes[split] = len(split_view)
            return split_view
        raise error.at("splits", split_name) if split_name in self._catalog.plan.splits else error

    def describe_split(self, split: str) -> str:
        name = self._catalog.splits.name_of(split)
        return (f'the split "{name}"' if name else "the split") + f' of model "{self.model}"'


def check_scored_examples_are_unseen(cell: Cell, context: ModelDataContext, design: Design) -> Iterator[Note | Flaw]:
    """Yield flaws and warnings if a cell's scored examples were also trained on, or duplicate each other."""
    scored = context.view(get_network_catalog(design).measure(cell).split)
    if scored.whole_split.name == "test":  # The scored examples are all or part of the test split.
        yield from _check_train_test_overlap(cell, scored, context, design)
    if scored.num_duplicates:
        yield from _check_duplicates(cell, scored, design)


def _check_train_test_overlap(
    cell: Cell, scored: SplitView, context: ModelDataContext, design: Design
) -> Iterator[Note | Flaw]:
    """Yield flaws or warnings for test examples that the network or a probe was also trained on.

    A probe is a classifier that a measure fits on the network's features.
    """

    def make_flaw(problem: str, remedy: str, option: str) -> Flaw:
        return Flaw(
            f'Model "{cell.model}": {problem}',
            remedy,
            accept_name="seen_images",
            cells=(cell,),
            where=("models", cell.model, option),
        )

    train = context.train
    data = context.data
    if data.test_split_type == "same":  # Both splits hold the same examples.
        yield make_flaw(
            "Its test split is a copy of its training split.",
            "Use test examples that are not in the training split.",
            "data",
        )
        return
    n_shared = context.view(train.split).count_shared_examples(scored) if train else 0
    if n_shared:
        problem = (
            f'It is trained on {n_shared:,} of the test images that "{strip_sweep_label(cell.measure)}" is scored on.'
        )
        yield make_flaw(problem, f"{SPLIT_TEST_SET_REMEDY}. Train on one part, and score on the other.", "train")
        return
    training_splits = {train.split: "training split"} if train else {}
    # If the data came with its own training and test splits, a checkpoint was presumably trained on the former.
    if design.plan.models[cell.model].checkpoint and data.has_predefined_splits:
        training_splits["train"] = "training split"
    probe_fit = get_network_catalog(design).measure(cell).probe_fit
    if probe_fit:
        training_splits.setdefault(probe_fit.split, "split that the probe is fitted on")
    for split, description in training_splits.items():
        n_seen = context.count_overlap(scored.split_name, split)
        if n_seen:
            problem = (
                f"{n_seen:,} of the {format_count(len(scored), f'test {data.example_noun}')} are also in "
                f"the {description}."
            )
            is_tolerated = n_seen < TOLERATED_OVERLAP_FRACTION * len(scored)
            if is_tolerated:
                yield Note("small_train_test_overlap", problem)
            else:
                yield make_flaw(problem, "Remove these examples from one of the two splits.", "data")


def _check_duplicates(cell: Cell, scored: SplitView, design: Design) -> Iterator[Note | Flaw]:
    """Yield a warning or a flaw for duplicates among the scored examples.

    Duplicates are normally put in the same block, so that they count as one cluster. That is impossible if the unit of
    analysis is the single example. It is also impossible under test-time adaptation, where the examples of a batch
    affect each other, so that each block must consist of whole batches.
    """
    problem = f"{scored.num_duplicates:,} of the {len(scored):,} examples that it is scored on repeat another's input."
    # `cells_with_batch_sums` lists the cells that use test-time adaptation, or are combined with a cell that does.
    blocks_follow_batches = any(batched_cell == cell for batched_cell, _batch_size in design.cells_with_batch_sums)
    counts_duplicates_separately = blocks_follow_batches or design.plan.analysis.unit == "example"
    uncertainty_includes_blocks = design.includes_example_uncertainty
    if uncertainty_includes_blocks and not blocks_follow_batches:
        yield Note("duplicates_clustered", f"{problem} Each set of duplicates is treated as one cluster.")
    elif counts_duplicates_separately and scored.num_duplicates >= TOLERATED_OVERLAP_FRACTION * len(scored):
        remedy = "Remove the duplicates from the data."
        if not blocks_follow_batches:
            remedy += ' Or remove "unit" from the plan, so that each set of duplicates is treated as one cluster.'
        where = "models", cell.model, "data"
        yield Flaw(
            f'Model "{cell.model}": {problem}', remedy, accept_name="repeated_examples", cells=(cell,), where=where
        )
    else:
        yield Note("duplicate_examples", problem)
