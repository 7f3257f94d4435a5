"""Parse predictions such as `same < wrong`, and resolve them into comparisons of cells.

Start at `resolution.resolve_design`, which turns a plan and a catalog into a design. It parses each prediction with
`grammar`, evaluates the names and arithmetic with `terms`, and assigns and validates seeds with `seeds`. `looks` checks
the interim analyses. `mentions` lists the names that a plan uses, for callers that have no catalog yet.
`tasks` resolves comparisons over the tasks of a benchmark, and `wording` puts a prediction into words.
`default_measure` chooses the measure of an entry that names none.
"""
