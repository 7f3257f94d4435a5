"""Tests, Bayes factors and the decision rule, as functions of arrays. Nothing here knows of plans or trials."""
