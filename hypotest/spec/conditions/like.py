"""Options of the `like` step, the matched control of an ablation.

The step has no torch implementation. It is replaced by the result of `to_matched_control` on the ablation that it
names.
"""

from dataclasses import dataclass

from hypotest.spec.conditions.kind import Step
from hypotest.spec.options import option
from hypotest.spec.wording import Inline, code, listing


@dataclass(frozen=True, kw_only=True)
class Like(Step):
    """A matched control: repeats an ablation on equally many other layers, channels or heads, drawn at random.

    The random draw is repeated for each seed and example.
    """

    like: str = option("The condition whose ablation is matched; a family gives a family", min_length=1)
    among: tuple[str, ...] | None = option(
        "Names or globs of the layers to draw from; by default all heads, or the same layer of other blocks",
        None,
        min_length=1,
    )

    key = "like"
    changes = "activations"
    is_applied = False
    remark = (
        "Unless it names layers, a matched control draws heads from all attention layers, channels from the same "
        "layer, and layers from those of the same class and place in other blocks."
    )

    @property
    def matches(self) -> tuple[str, tuple[str, ...] | None]:
        return self.like, self.among

    def sentence(self) -> Inline:
        pool_clause: Inline = [" from ", code(listing(self.among, 200))] if self.among else ""
        ending = " at random for each seed and image."
        return [
            "The matched control of ",
            code(self.like),
            ": the same, on as many other sites, drawn",
            pool_clause,
            ending,
        ]
