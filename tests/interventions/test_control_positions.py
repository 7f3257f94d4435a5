"""A matched control draws the heads that matter at each text's own position, however long the other texts are."""

import numpy as np
import pytest

from hypotest.plan.catalog import Cell
from hypotest.plan.reading.loading import load_plan
from hypotest.sources.networks.status import IdentifyingCatalog
from hypotest.spec.conditions.network_structure import ModuleInfo
from hypotest.spec.options import non_default_fields
from tests.interventions.studies import on_texts, rows, scores, tiny, write_rows
from tests.plan.plans import lab, source

SHORT, LONG = rows(90)[::3], rows(90)[2::3]  # These have 7 and 9 tokens.
TWO_TOKENS = [row | {"prompt": row["short"]} for row in SHORT]


def conditions(position):
    return {"one": {"ablate": "zero", "heads": {"1": 2}, "position": position}, "any": {"like": "one"}}


@pytest.mark.parametrize(
    ("position", "ending_there", "longer"),
    [(6, SHORT, LONG[:20]), (6, SHORT[:20], LONG), (1, TWO_TOKENS, LONG[:20])],
    ids=["mostly short", "mostly long", "mostly two tokens"],
)
def test_the_last_block_is_drawn_only_in_texts_that_end_at_the_position(tmp_path, position, ending_there, longer):
    """In a causal model, a head of the last block affects the next token only from the last position."""
    tiny(tmp_path, "gpt2")
    write_rows(tmp_path, [*ending_there, *longer])
    last_block = {"ablate": "zero", "heads": {"2": [0, 1, 2, 3]}, "position": position, "sweep": "each_head"}
    actual = scores(tmp_path, conditions(position) | {"last": last_block}, **on_texts("gpt2"))
    drew_last_block = np.any([actual["any"] == actual[f"last[L2H{head}]"] for head in range(4)], axis=0)
    assert drew_last_block[: len(ending_there)].any()
    assert not drew_last_block[len(ending_there) :].any()


def test_only_the_controls_of_new_plans_get_new_store_keys():
    plan = source(
        lab("one < any", conditions={"one": {"ablate": "zero", "layers": "a.0", "position": 6}, "any": {"like": "one"}})
    )
    modules = {"bn": tuple(ModuleInfo(f"a.{block}", "Linear") for block in range(3))}
    catalog, older = (
        IdentifyingCatalog(load_plan(plan, format), {"bn": ()}, modules_by_model=modules) for format in (3, 2)
    )

    def recipe(catalog, condition):
        return non_default_fields(catalog.steps(Cell("bn", condition, "accuracy"))[0])

    assert recipe(catalog, "one") == recipe(older, "one")
    assert recipe(catalog, "any") == recipe(older, "any") | {"draws_by_text_length": True}
