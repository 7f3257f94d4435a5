"""Find a small circuit of attention heads on the pilot prompts, and print its logit difference at each size.

All heads start intact. Each round replaces by their mean the heads whose first-order effect on the logit difference
is smallest, as in attribution patching (Syed et al., 2023). Run it in this folder, after prompts.py.
"""

import functools
import json
from pathlib import Path

import torch
import transformers

MODEL = "distilbert/distilgpt2"
SIZES = [56, 44, 34, 27, 22, 18, 15, 13, 11, 10, 9, 8, 7, 6, 5, 4]


def main() -> None:
    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL).eval().requires_grad_(False)
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    rows = [json.loads(line) for line in Path("pilot.jsonl").read_text().splitlines()]
    prompts, answers, foils = (
        torch.tensor([tokenizer.encode(row[column]) for row in rows]) for column in ("prompt", "answer", "foil")
    )
    directions = model.lm_head.weight[answers[:, 0]] - model.lm_head.weight[foils[:, 0]]
    kept = torch.ones(model.config.n_layer, model.config.n_head)
    means: dict[int, torch.Tensor] = {}

    def ablate_heads(layer: int, _module: torch.nn.Module, inputs: tuple[torch.Tensor]) -> torch.Tensor:
        mean = means.setdefault(layer, inputs[0].detach().mean(0))  # The first pass keeps every head.
        mask = kept[layer].repeat_interleave(model.config.n_embd // model.config.n_head)
        return inputs[0] * mask + mean * (1 - mask)

    for layer, block in enumerate(model.transformer.h):
        block.attn.c_proj.register_forward_pre_hook(functools.partial(ablate_heads, layer))
    for size in SIZES:
        kept.requires_grad_()
        difference = (model.transformer(prompts, use_cache=False).last_hidden_state[:, -1] * directions).sum(1).mean()
        print(f"{kept.sum():.0f} heads: {difference:.2f}", kept.nonzero().tolist() if kept.sum() < 24 else "")
        (effects,) = torch.autograd.grad(difference, kept)
        # At first, heads that matter in either direction stay. Later, only those that help do.
        importance = (effects.abs() if size > 25 else effects).masked_fill(kept == 0, -torch.inf)
        kept = torch.zeros(kept.numel()).index_fill(0, importance.flatten().topk(size).indices, 1).view_as(kept)


if __name__ == "__main__":
    main()
