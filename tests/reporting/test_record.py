"""How the changes between two versions are told."""

from hypotest.registration.changes import PlanChange
from hypotest.reporting.sections.history import merge_identical_changes


def test_one_change_to_several_entries_is_told_once_with_all_their_names():
    epochs = [
        PlanChange(("models", name, "train", "epochs"), "8", after) for name, after in zip("abc", "676", strict=True)
    ]
    added = [PlanChange(("conditions", name), None, "{}") for name in "xy"]
    assert list(map(str, merge_identical_changes([*epochs, *added]))) == [
        "models.{a, c}.train.epochs: 8 -> 6",
        "models.b.train.epochs: 8 -> 7",
        "conditions.x: added {}",
        "conditions.y: added {}",
    ]
