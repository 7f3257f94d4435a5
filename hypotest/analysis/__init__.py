"""Compute verdicts from tables of trials. This package never imports torch.

Start at `evaluation.compute_verdicts`. For each look (an interim or the final analysis), the class `look.Look` takes
the work through these modules:

    pairing: Gets each comparison's trials from `trial_lookup` and subtracts them, and `comparison_data` holds the
        result. `blocks` adds the variance that comes from sampling examples, `benchmark` combines the runs on several
        tasks, and `calibration_bias` allows for the bias of the calibration error.
    hypothesis_tests: Applies the decision rule of the `stats` package, and checks the controls. Under looks over
        examples, `early_checks` finds the first look at which each control clearly holds.
    invalidation: Decides whether a flaw in the study invalidates a verdict.
    hypothesis_result: Builds the reported result with `comparison_result`, `benchmark_result`, `inconclusive`,
        `examples_needed` and `robustness`.

`results` defines the contents of verdict.json, and `verdict_diff` compares two such files. `inspector` is the interface
through which a source adds its own checks, and `gate` decides whether the verdicts pass a gate in CI. The subpackage
`shown` computes the results of `show` entries, and `power` estimates a study's power. `effects`, `interpretation`,
`plot_data` and `results_table` derive what the report presents from the results, so that the report computes nothing.
"""
