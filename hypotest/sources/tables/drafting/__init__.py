"""Drafting a plan from results that exist, for `hypotest new --from`. All of it is a guess for the author to check."""
