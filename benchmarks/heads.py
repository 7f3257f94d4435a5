"""Patching each attention head of GPT-2 in turn, against plain hooks and, if it is installed, nnsight."""

import importlib.metadata
import importlib.util
import json
import resource
from pathlib import Path

import torch
import transformers
from setting import parser_for

from hypotest.lab.conditions.base import StepContext
from hypotest.lab.data.loading import load_dataset
from hypotest.lab.device import compute_settings
from hypotest.lab.intervened_model import IntervenedModel
from hypotest.lab.measures import take_measure
from hypotest.lab.models.building import build_network
from hypotest.lab.shared_passes import run_conditions
from hypotest.selfcheck.fixtures import NO_USER_CODE, describe_machine, time_call
from hypotest.spec.conditions.ablation import ResolvedAblation
from hypotest.spec.data import DataOptions
from hypotest.spec.measures.logit_difference import LogitDifference
from hypotest.spec.models import ModelOptions

PROMPTS = Path(__file__).parents[1] / "hypotest/templates/circuit.jsonl"
GAP = LogitDifference(measure="logit_difference", against="foil")


class ByHand:
    """All prompts in one batch, padded on the left, and one pass for each head."""

    def __init__(self, name: str, path: str, device: torch.device, position: str) -> None:
        rows = [json.loads(line) for line in Path(path).read_text().splitlines()]
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, padding_side="left", pad_token="<|endoftext|>")
        self.model = transformers.AutoModelForCausalLM.from_pretrained(name).to(device).eval()
        self.at = slice(-1, None) if position == "last" else slice(None)
        self.batches = {}
        for column in ("prompt", "counterfactual"):
            batch = dict(tokenizer([row[column] for row in rows], padding=True, return_tensors="pt").to(device))
            self.batches[column] = batch | {"position_ids": (batch["attention_mask"].cumsum(1) - 1).clamp(min=0)}
        self.answers = torch.tensor([tokenizer.encode(row["answer"] + row["foil"]) for row in rows], device=device)
        self.width = self.model.config.n_embd // self.model.config.n_head

    def gap(self, logits: torch.Tensor) -> float:
        right, wrong = logits[:, -1].gather(1, self.answers).T
        return (right - wrong).mean().item()

    @torch.no_grad()
    def hooks(self, heads: list[tuple[int, int]], **options: int) -> list[float]:
        layers, donors, gaps = [block.attn.c_proj for block in self.model.transformer.h], {}, []
        handles = [own.register_forward_pre_hook(lambda own, given: donors.update({own: given[0]})) for own in layers]
        self.model(**self.batches["counterfactual"], use_cache=False, **options)
        for handle in handles:
            handle.remove()
        for layer, head in heads:
            place = slice(None), self.at, slice(head * self.width, (head + 1) * self.width)

            def patch(own, given, place=place):
                given[0][place] = donors[own][place]

            with layers[layer].register_forward_pre_hook(patch):
                gaps.append(self.gap(self.model(**self.batches["prompt"], use_cache=False, **options).logits))
        return gaps

    @torch.no_grad()
    def nnsight(self, heads: list[tuple[int, int]], **options: int) -> list[float]:
        import nnsight

        model, donors, gaps = nnsight.NNsight(self.model), [], []
        with model.trace(**self.batches["counterfactual"], use_cache=False, **options):
            for block in model.transformer.h:
                donors.append(block.attn.c_proj.input.save())
        for layer, head in heads:
            place = slice(None), self.at, slice(head * self.width, (head + 1) * self.width)
            with model.trace(**self.batches["prompt"], use_cache=False, **options):
                model.transformer.h[layer].attn.c_proj.input[place] = donors[layer][place]
                logits = model.lm_head.output.save()
            gaps.append(self.gap(logits))
        return gaps


def by_engine(plain: IntervenedModel, heads: list[tuple[int, int]], position: str) -> list[float]:
    """As a run takes them, with the checks of its sites and of its fast path."""
    options = {
        "from_": "counterfactual",
        "patch_from_column": "counterfactual",
        "position": (-1,) if position == "last" else None,
    }
    steps = [
        ResolvedAblation(ablate="patch", heads={f"transformer.h.{layer}.attn": (head,)}, **options)
        for layer, head in heads
    ]
    with compute_settings(None, plain.data.device):
        subjects = run_conditions(
            plain, dict.fromkeys(steps, ("test",)), StepContext(NO_USER_CODE), measures=dict.fromkeys(steps, (GAP,))
        )
        return [take_measure(subject, GAP, NO_USER_CODE)["scores"].mean().item() for _, subject in subjects]


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--model", default="openai-community/gpt2", help="a model of GPT-2's architecture")
    parser.add_argument("--data", default=str(PROMPTS), help="JSON Lines with prompt, counterfactual, answer and foil")
    parser.add_argument("--position", choices=("last", "all"), default="last")
    parser.add_argument("--heads", type=int, help="only so many heads of each layer")
    parser.add_argument("--alone", action="store_true", help="time hypotest alone, so that the memory is its own")
    given = parser.parse_args()
    options = DataOptions(path=given.data, text=("prompt",), label="answer", test_share=1)
    options = options.with_hub_model_defaults(name := f"hf:{given.model}", None, has_pretrained_head=True)
    data = load_dataset(options, Path, NO_USER_CODE, given.device)
    network = build_network(
        ModelOptions(architecture=name, pretrained=True, data=options, seeds=(0,)), data, 0, user_code=NO_USER_CODE
    )
    config = network.module.config
    heads = [(layer, head) for layer in range(config.n_layer) for head in range(given.heads or config.n_head)]
    print(f"{describe_machine(given.device)}; transformers {transformers.__version__}")
    print(f"{len(heads)} heads, {len(data.train)} prompts, position: {given.position}")
    ours, expected = time_call(
        given.device, lambda: by_engine(IntervenedModel(network, data, 0), heads, given.position)
    )
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"{'hypotest':44}{ours:7.1f} s   peak memory {peak:.2f} GB", flush=True)
    if given.alone:
        return
    plain = ByHand(given.model, given.data, given.device, given.position)
    ways = {
        "plain hooks": lambda: plain.hooks(heads),
        "plain hooks, logits of the last token alone": lambda: plain.hooks(heads, logits_to_keep=1),
    }
    if importlib.util.find_spec("nnsight"):
        ways[f"nnsight {importlib.metadata.version('nnsight')}, likewise"] = lambda: plain.nnsight(
            heads, logits_to_keep=1
        )
    for way, run in ways.items():
        seconds, found = time_call(given.device, run)
        worst = max(abs(one - other) for one, other in zip(found, expected, strict=True))
        print(f"{way:44}{seconds:7.1f} s   {seconds / ours:.1f} times as long; gaps differ by {worst:.0e}", flush=True)


if __name__ == "__main__":
    main()
