"""Compare a device with the CPU on every kind of condition, measure and unlearning method, and on training.

Each case runs once on the CPU and twice on the device, with a tiny network and synthetic examples. It passes if the
device is close to the CPU and its two results are bit-identical.
"""

import functools
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from hypotest.lab.conditions import apply_condition
from hypotest.lab.conditions.base import StepContext
from hypotest.lab.conditions.statistics import estimate_statistics
from hypotest.lab.data.dataset import Dataset, Split
from hypotest.lab.device import compute_settings
from hypotest.lab.functions import UserCodeLoader
from hypotest.lab.intervened_model import IntervenedModel
from hypotest.lab.measures import get_trial_value, take_measure
from hypotest.lab.models.building import build_network
from hypotest.lab.models.network import Network
from hypotest.lab.runner_services import AttackResult
from hypotest.lab.shared_passes import run_conditions
from hypotest.lab.targets import get_target_type
from hypotest.lab.training.loop import train
from hypotest.lab.unlearning import unlearn
from hypotest.selfcheck.language_model import build_language_model
from hypotest.spec.conditions import Condition, UnchangedCondition
from hypotest.spec.conditions.ablate import Circuit
from hypotest.spec.conditions.ablate_direction import AblateDirection
from hypotest.spec.conditions.ablation import ResolvedAblation
from hypotest.spec.conditions.adapt import Adapt, CustomAdapt
from hypotest.spec.conditions.add import AddDirection
from hypotest.spec.conditions.attack import Attack, NormBall
from hypotest.spec.conditions.base import Step
from hypotest.spec.conditions.corruption import CORRUPTIONS, Corruption
from hypotest.spec.conditions.match_features import MatchFeatures
from hypotest.spec.conditions.modify import Modify
from hypotest.spec.conditions.positions import PositionColumn
from hypotest.spec.conditions.relabel import Relabel
from hypotest.spec.conditions.shuffle import Shuffle
from hypotest.spec.conditions.statistics import StatisticsSample
from hypotest.spec.conditions.swap import Swap
from hypotest.spec.conditions.temperature import HeldOutSplit, Temperature
from hypotest.spec.conditions.text import ReplaceText
from hypotest.spec.conditions.transform import Transform
from hypotest.spec.data import DataOptions
from hypotest.spec.measures import BUILT_IN_MEASURES
from hypotest.spec.measures.base import Measure
from hypotest.spec.measures.custom import CustomMeasure
from hypotest.spec.measures.logit_difference import LogitDifference
from hypotest.spec.measures.relearning import Relearning
from hypotest.spec.models import LigsRegulariser, ModelOptions, TrainOptions
from hypotest.spec.options import format_1_defaults
from hypotest.spec.targets import TargetTypeName
from hypotest.spec.unlearning import METHODS_BY_NAME
from hypotest.spec.unlearning.base import UnlearningMethod
from hypotest.spec.unlearning.custom import CustomMethod

RELATIVE_TOLERANCE = 2e-3
"""The largest allowed difference from the CPU, as a fraction of the CPU's largest output or weight change."""

_CPU = torch.device("cpu")
_L2_BALL = NormBall(l2=0.3)
_TRAIN = TrainOptions(epochs=2, batch=32, lr=0.01, augment="crop_flip")
_ABLATE_HEAD_1: dict[str, Any] = {"heads": {"attention": (1,)}}  # The layer is called "attention".
_UNLEARNING_SPLITS: dict[str, Any] = {"forget": "train/classes 0", "retain": "train/except 0", "norm_mode": "train"}
# With `select: 1`, SSD dampens each weight that has more Fisher information on the forget set than on all the data.
_UNLEARNING_OPTIONS: dict[str, dict[str, Any]] = {"weight_noise": {"scale": 0.1}, "ssd": {"select": 1}}
_ATTACKS: tuple[Any, ...] = "pgd", "mi_fgsm", "di_fgsm", "ti_fgsm"

CONDITIONS: dict[str, Condition] = {
    "none": UnchangedCondition(),
    "swap, same_class": Swap(swap="same_class", blend=0.3),
    "swap, random_class": Swap(swap="random_class", only="mean", estimator="ema"),
    "swap, from a split": Swap(swap=StatisticsSample(from_="test")),
    "ablate, zero": ResolvedAblation(ablate="zero", position=(0,), **_ABLATE_HEAD_1),
    "ablate, mean": ResolvedAblation(ablate="mean", from_="train", layers=("body.1",), channels=(0, 3)),
    "ablate, resample": ResolvedAblation(ablate="resample", from_="train", **_ABLATE_HEAD_1),
    # Patch in the activations that the head has on shuffled images. In a plan, `from_` would name that condition.
    "ablate, patch": ResolvedAblation(
        ablate="patch", from_="condition", patch_from_steps=(Shuffle(shuffle="images"),), **_ABLATE_HEAD_1
    ),
    # A matched control, which a plan writes as `like`. It ablates 1 channel, drawn at random from the layer "body.1".
    "like": ResolvedAblation(
        ablate="zero", layers=("body.1",), channels=(0,), matched_control_draws=((1, ("body.1",)),)
    ),
    "ablate, at two positions": ResolvedAblation(ablate="mean", from_="train", layers=("attention",), position=(-1, 2)),
    # The matched control of a circuit that keeps head 0. It keeps 1 head, drawn at random from the layer "attention".
    "like, a circuit": ResolvedAblation(
        ablate="zero",
        circuit=Circuit(heads={"attention": (0,)}),
        matched_control_draws=((1, ("attention",)),),
        **_ABLATE_HEAD_1,
    ),
    "ablate, direction": AblateDirection(ablate="direction", direction="vector", layers=("body.4",)),
    "add": AddDirection(add="vector", scale=2, layers=("attention",), position=(0, -1)),
    "like, a direction": AddDirection(add="vector", layers=("body.4",), is_matched_control=True),
    "adapt, batch": Adapt(adapt="batch", batch=16),
    "adapt, tent": Adapt(adapt="tent", batch=16),
    "adapt, your own": CustomAdapt(adapt="functions.py:use_batch_statistics", batch=16),
    "shuffle": Shuffle(shuffle="images"),
    "temperature": Temperature(temperature=HeldOutSplit(from_="train")),
    "transform": Transform(transform="functions.py:dim_randomly"),
    "modify": Modify(modify="functions.py:double_body_output"),
    # With `keep="last"`, an attack returns its last iterate instead of its strongest.
    **{
        f"attack, {kind}": Attack(attack=kind, ball=_L2_BALL, steps=2, start="random", keep="last") for kind in _ATTACKS
    },
    # The name of the source model is arbitrary, because the self-check has only one network to load.
    "attack, match_features": MatchFeatures(attack="match_features", source="itself", steps=2),
    **{f"corruption, {name}": Corruption(corruption=name, severity=3) for name in CORRUPTIONS},
    "relabel": Relabel(relabel="random"),
}
MEASURES: dict[str, Measure] = {
    **{name: measure for name, measure in BUILT_IN_MEASURES.items() if name != "perplexity"},
    "relearning": Relearning(measure="relearning", steps=2),
    "your own": CustomMeasure(measure="functions.py:largest_output_plus_feature"),
}


class LanguageModelCase(NamedTuple):
    """A measure and a condition for the tiny language model. With `choices`, its data lists the possible answers."""

    measure: Measure
    condition: Condition = UnchangedCondition()
    choices: bool = False


_LOG_PROBABILITY = BUILT_IN_MEASURES["log_probability"]
# These options make a step act on the layer called "mixer", at the token whose index each example gives in its column
# "position". `holds` says that the column has token indices, and not words of the text.
_AT_POSITION_FROM_COLUMN: dict[str, Any] = {
    "layers": ("mixer",),
    "position": PositionColumn(column="position", holds="indices"),
}
LANGUAGE_MODEL_CASES: dict[str, LanguageModelCase] = {
    "perplexity": LanguageModelCase(BUILT_IN_MEASURES["perplexity"]),
    "multi-token answers": LanguageModelCase(LogitDifference(measure="logit_difference", against="foil")),
    "choices": LanguageModelCase(BUILT_IN_MEASURES["accuracy"], choices=True),
    "another text": LanguageModelCase(_LOG_PROBABILITY, ReplaceText(text="reversed")),
    "mean ablation": LanguageModelCase(
        _LOG_PROBABILITY, ResolvedAblation(ablate="mean", from_="test", layers=("mixer",), mean_per_token_position=True)
    ),
    "patch at a position": LanguageModelCase(
        _LOG_PROBABILITY,
        ResolvedAblation(ablate="patch", from_="reversed", patch_from_column="reversed", **_AT_POSITION_FROM_COLUMN),
    ),
    "add at a position": LanguageModelCase(
        _LOG_PROBABILITY, AddDirection(add="vector", is_matched_control=True, **_AT_POSITION_FROM_COLUMN)
    ),
}
# Some options have changed their defaults since format 1 of the plans, and `format_1_defaults` returns the old values.
# They are used here because, with the current ones, the method "ssd" (selective synaptic dampening) would change
# hardly any weight of the tiny network and leave little to compare.
UNLEARNING: dict[str, UnlearningMethod] = {
    **{
        name: kind(
            method=name, **format_1_defaults(kind), **_UNLEARNING_SPLITS, **_UNLEARNING_OPTIONS.get(name, {"steps": 2})
        )
        for name, kind in METHODS_BY_NAME.items()
    },
    "your own": CustomMethod(
        method="functions.py:ascend_on_forget_set", **format_1_defaults(CustomMethod), **_UNLEARNING_SPLITS
    ),
}
# Each case has the training options and, for adversarial training, an attack.
TRAINING: dict[str, tuple[TrainOptions, Attack | None]] = {
    "sgd": (_TRAIN, None),
    # LIGS is a regulariser on the local similarity of input gradients (Benz et al., 2021).
    "adversarial, with ligs": (
        replace(_TRAIN, epochs=1, ligs=LigsRegulariser(weight=1)),
        Attack(attack="fgsm", ball=_L2_BALL),
    ),
}


class DeviceCheckResult(NamedTuple):
    """One line of the self-check's output. `status` is "ok", "skipped" or "FAILED"."""

    status: str
    name: str
    detail: str


def run_device_checks(device: torch.device) -> Iterator[DeviceCheckResult]:
    """Run every case on `device` and on the CPU, and yield the result of each comparison."""
    cpu_runner, device_runner = _CaseRunner(_CPU), _CaseRunner(device)
    for group, run_case, cases in (
        ("condition", _CaseRunner.run_condition, CONDITIONS),
        ("measure", _CaseRunner.run_measure, MEASURES),
        ("language model", _CaseRunner.run_language_model, LANGUAGE_MODEL_CASES),
        ("method", _CaseRunner.run_unlearning, UNLEARNING),
        ("training", _CaseRunner.run_training, TRAINING),
    ):
        for name, case in cases.items():
            yield _compare_with_cpu(f"{group}: {name}", run_case, case, cpu_runner, device_runner)


def _compare_with_cpu(
    name: str,
    run_case: Callable[..., torch.Tensor],
    case: object,
    cpu_runner: "_CaseRunner",
    device_runner: "_CaseRunner",
) -> DeviceCheckResult:
    """Run one case on the CPU and twice on the device, and compare the results."""

    def run_on(runner: _CaseRunner) -> torch.Tensor:
        with compute_settings(None, runner.data.device):  # None keeps the current number of threads.
            return run_case(runner, case).detach().cpu().double()

    try:
        expected = run_on(cpu_runner)
        actual = run_on(device_runner)
        repeated = run_on(device_runner)
    except ModuleNotFoundError as error:
        return DeviceCheckResult("skipped", name, f"needs the package {error.name}, which is not installed")
    except Exception as error:  # Any error from a device's kernels is a result to report.
        first_line = str(error).strip().partition("\n")[0]
        return DeviceCheckResult("FAILED", name, f"{type(error).__name__}: {first_line}")
    relative_error = float((actual - expected).abs().max() / expected.abs().max().clamp(min=1e-6))
    if not relative_error <= RELATIVE_TOLERANCE:  # This form also fails for NaN.
        return DeviceCheckResult(
            "FAILED",
            name,
            f"differs from the CPU by {relative_error:.1e} (relative), but at most {RELATIVE_TOLERANCE:.0e} is allowed",
        )
    if not torch.equal(actual, repeated):
        return DeviceCheckResult("FAILED", name, "is not deterministic: a second run gave a different result")
    return DeviceCheckResult("ok", name, f"within {relative_error:.0e} of the CPU")


class _CaseRunner:
    """Runs cases on one device. Every instance has the same synthetic images and initial weights."""

    def __init__(self, device: torch.device) -> None:
        random = np.random.default_rng(0)
        n_images, n_classes = 64, 4
        labels = np.arange(n_images) % n_classes

        def draw_images() -> NDArray[np.uint8]:
            class_brightness = 90 + 25 * labels[:, None, None, None]
            pixels = random.normal(class_brightness, scale=40, size=(n_images, 3, 9, 9))
            return pixels.clip(0, 255).astype(np.uint8)

        self.data = Dataset.from_arrays((draw_images(), labels), (draw_images(), labels), device)
        # The cases name functions in "functions.py", which lies beside this file.
        self._user_code = UserCodeLoader(resolve_path=Path(__file__).with_name)

    def run_condition(self, condition: Condition) -> torch.Tensor:
        """Return the outputs and labels under a condition.

        It is evaluated together with six other conditions, to exercise the code that shares forward passes between
        them.
        """
        other_conditions = list(CONDITIONS.values())[:6]
        intervened_model = self._intervened_models([*other_conditions, condition])[condition]
        return torch.cat([intervened_model.outputs("test"), intervened_model.view("test").labels[:, None]], 1)

    def run_measure(self, measure: Measure) -> torch.Tensor:
        """Return a measure's per-example scores, or its single value if it has none."""
        if "classes" not in measure.target_types:
            return self._train_and_measure(measure, measure.target_types[0])
        # A measure cannot be taken under a per-class swap if it makes the norm layers use batch statistics instead of
        # running statistics, or if it trains the network.
        needs_unchanged_network = measure.norm_statistics_used == "batch" or measure.trains_network
        condition = CONDITIONS["none" if needs_unchanged_network else "swap, same_class"]
        measure_result = take_measure(self._intervened_models([condition])[condition], measure, self._user_code)
        return measure_result["scores" if "scores" in measure_result else "value"]

    def run_language_model(self, case: LanguageModelCase) -> torch.Tensor:
        """Return the language model's score for each prompt, or the measure's single value if it has no scores."""
        model = apply_condition(
            case.condition, build_language_model(self.data.device, case.choices), self._step_context()
        )
        measure_result = take_measure(model, case.measure, self._user_code)
        return measure_result["scores" if "scores" in measure_result else "value"]

    def run_unlearning(self, method: UnlearningMethod) -> torch.Tensor:
        """Return the change in weights that an unlearning method makes."""
        network = self.load_network()
        seed = 0
        return self._weight_change(network, lambda: unlearn(network, self.data, method, seed, self._user_code))

    def run_training(self, case: tuple[TrainOptions, Attack | None]) -> torch.Tensor:
        """Return the change in weights from training a built-in network, which uses faster code than a custom one."""
        options, attack = case
        model = ModelOptions(
            architecture="resnet8", activation="softplus", train=options, data=DataOptions(name="digits"), seeds=(0,)
        )
        network = build_network(model, self.data, seed=0)
        return self._weight_change(network, lambda: train(network, self.data.train, options, seed=0, attack=attack))

    # The next three methods implement `RunnerServices`, through which steps get source models and stored images.

    def load_network(self, source: str = "") -> Network:
        model = ModelOptions(
            architecture="functions.py:TinyAttentionNetwork", train=_TRAIN, data=DataOptions(name="digits"), seeds=(0,)
        )
        return build_network(model, self.data, seed=0, user_code=self._user_code)

    def load_or_compute(
        self, steps: tuple[Step, ...], split: str, positions_in_split: range, compute: Callable[[], AttackResult]
    ) -> AttackResult:
        """Compute the result directly, because the self-check has no store."""
        return compute()

    def load_corrupted_split(self, step: Corruption, data: Dataset) -> Split:
        raise NotImplementedError("No case reads a file of corrupted images.")

    def _train_and_measure(self, measure: Measure, targets: TargetTypeName) -> torch.Tensor:
        """Train a network for regression or segmentation on targets made from the images, and return its score."""
        images = self.data.train.inputs(slice(None)).cpu().numpy()
        is_bright = images.mean(1) > 0.5
        arrays = images, is_bright.astype(np.int16) if targets == "masks" else images.mean((2, 3))
        data = Dataset.from_arrays(arrays, arrays, self.data.device, target_type=get_target_type(targets))
        model = ModelOptions(
            architecture="functions.py:build_small_network",
            options={"targets": targets},
            train=_TRAIN,
            data=DataOptions(name="digits"),
            seeds=(0,),
        )
        network = build_network(model, data, seed=0, user_code=self._user_code)
        train(network, data.train, _TRAIN, seed=0)
        return torch.tensor(get_trial_value(take_measure(IntervenedModel(network, data, 0), measure, self._user_code)))

    def _step_context(self) -> StepContext:
        return StepContext(
            self._user_code,
            get_statistics=lambda intervened_model, request, _steps: estimate_statistics(intervened_model, request),
            services=self,
            load_direction=lambda _path: torch.linspace(-1, 2, 8),  # The layers that the cases name have 8 channels.
        )

    def _intervened_models(self, conditions: list[Condition]) -> dict[Condition, IntervenedModel]:
        return dict(
            run_conditions(
                IntervenedModel(self._base_network, self.data, seed=0),
                dict.fromkeys(conditions, ("test",)),
                self._step_context(),
            )
        )

    @functools.cached_property
    def _base_network(self) -> Network:
        return self.load_network()

    def _weight_change(self, network: Network, work: Callable[[], None]) -> torch.Tensor:
        """Call `work`, and return the resulting change in all floating-point parameters and buffers as one vector."""

        def flatten_state() -> torch.Tensor:
            tensors = network.module.state_dict().values()
            return torch.cat([tensor.flatten() for tensor in tensors if tensor.is_floating_point()])

        before = flatten_state()
        work()
        return flatten_state() - before
