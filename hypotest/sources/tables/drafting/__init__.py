"""Draft a plan from results that exist, for `hypotest new --from`.

A wrong guess at which column is the seed or the score gives a wrong verdict, so the draft guesses nothing. It describes
what the files hold, and leaves blanks for the author. `paths` finds the files, and `plans` writes the text.
"""
