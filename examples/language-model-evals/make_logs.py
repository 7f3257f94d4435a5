"""Write MADE-UP evaluation logs for two models. No language model is run, and the scores mean nothing."""

import json
import random
from pathlib import Path

rng = random.Random(0)
passage_difficulties = [rng.uniform(0, 0.6) for _ in range(100)]

Path("logs").mkdir(exist_ok=True)
for model, skill in {"base": 0.85, "tuned": 0.97}.items():
    lines = []
    for passage, difficulty in enumerate(passage_difficulties):
        for question in range(5):
            grade = "correct" if rng.random() < skill - difficulty else "wrong"
            lines.append(json.dumps({"id": f"{passage}-{question}", "passage": passage, "grade": grade}) + "\n")
    Path("logs", f"{model}.jsonl").write_text("".join(lines))
