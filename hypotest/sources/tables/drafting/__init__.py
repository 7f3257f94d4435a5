"""Draft a plan for results that already exist, for `hypotest new --from`.

Guessing wrongly which column holds the seed or the score would give a wrong verdict, so the draft makes no guesses. It
describes the files in comments and leaves blanks for the author to fill in. Start at `plans.draft_plan`, which writes
the text. It uses `paths` to find the result files in a folder.
"""
