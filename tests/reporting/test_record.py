"""How the changes between two versions are told."""

from hypotest.registration.changes import Change
from hypotest.reporting.sections.record import merged


def test_one_change_to_several_entries_is_told_once_with_all_their_names():
    epochs = [Change(("models", name, "train", "epochs"), "8", after) for name, after in zip("abc", "676", strict=True)]
    added = [Change(("conditions", name), None, "{}") for name in "xy"]
    assert list(map(str, merged([*epochs, *added]))) == [
        "models.{a, c}.train.epochs: 8 -> 6",
        "models.b.train.epochs: 8 -> 7",
        "conditions.x: added {}",
        "conditions.y: added {}",
    ]
