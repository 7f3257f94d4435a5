"""Write the prompts of ../circuit-faithfulness.yaml, which ask a language model to recall a surname.

    python prompts.py pilot > pilot.jsonl
    python prompts.py test > test.jsonl

The two sets have no first name and no surname in common. Each name is one token for GPT-2.
"""

import json
import random
import sys

FIRST_NAMES = """
    Anna Ben Carl Dan Emma Frank Grace Henry Ian Jane Kate Laura Mark Nancy Oliver Paul Rachel Sam Tom Victor
    Alice Brian Claire David Eric Fred Gary Helen Jack Julia Kevin Linda Mary Nick Peter Ruth Sarah Tim Amy Luke
"""
SURNAMES = """
    Baker Carter Davis Evans Fisher Gray Harris Jones Kelly Miller Nelson Parker Reed Smith Turner Walker Young Brooks
    Clark Cooper Edwards Foster Hall Hughes Morgan Murphy Phillips Roberts Rogers Shaw Stone Ward Watson Webb Wilson
    Wright Bell Collins Mason Palmer
"""
VERBS = ["met", "called", "thanked", "visited", "helped", "saw"]
COUNTS = {"pilot": 64, "test": 200}


def main(name: str) -> None:
    generator = random.Random(name)
    half = slice(0 if name == "pilot" else 1, None, 2)
    for row in range(COUNTS[name]):
        first_names = generator.sample(FIRST_NAMES.split()[half], 2)
        surnames = generator.sample(SURNAMES.split()[half], 2)
        verb = generator.choice(VERBS)
        asked = row % 2  # The prompts ask for the first and the second person equally often.
        template = f"Today {first_names[0]} {{}} {verb} {first_names[1]} {{}}. Then {first_names[asked]}"
        values = {
            "prompt": template.format(*surnames),
            "exchanged": template.format(*reversed(surnames)),
            "answer": f" {surnames[asked]}",
            "foil": f" {surnames[1 - asked]}",
        }
        print(json.dumps(values))


if __name__ == "__main__":
    main(sys.argv[1])
