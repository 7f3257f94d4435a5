"""The source whose trials come from running the user's own commands.

hypotest runs each model's command once per seed. The result files that the commands write are then read as tables, with
the code in `sources.tables`. Start with `source.CommandSource`.

Modules:
    catalog: Resolves the names in the plan.
    collector: Runs the commands and assembles the trials.
    results: Reads the result files.
    inspector: Finds flaws in the results.
    wording: Writes the report's Methods section.
"""
