"""The source of trials in which hypotest itself measures PyTorch networks.

Start with `source.NetworkSource`, which is what the rest of hypotest calls. The other modules fall into four groups:

Resolving a plan:
    catalog: Maps the names in a plan to options, with the help of `conditions` and `splits`.
    files: Lists the data and checkpoints that a plan names.
    target_types: Checks that what a plan does with a model suits the type of its targets.
    keys: Builds the parts of store keys that describe architectures, conditions and measures.

Tracking a study over time:
    identity: Decides when two trials are the same measurement.
    status: Decides which hypotheses are confirmatory.
    legacy_status: Holds the rule of earlier releases, with which their reports are verified.
    staleness: Checks that stored trials still match the files on disk.

Checking and reporting:
    inspector: Finds flaws and notes for the analysis, using `flaws`, `missing_controls` and `robustness`. The last of
        these is about robustness to attacks and corruptions, and looks for masked gradients, for example.
    wording: Writes the report's Methods section.
    name_definitions: Defines the plan's names in a few words each, for the report's first page.

Running:
    collector: Trains, loads and measures the networks. Only this subpackage imports torch, and the other modules import
        it lazily, so that a report can be verified without torch.
    in_memory_objects: Holds the Python objects that pass between `hypotest.measure` and the collector.
"""
