"""Store and load a study's trials, which are the only data that passes from a source to the analysis.

Start with `measurements`, which defines the tables and their files. `manifest` describes the metadata stored beside
them, and `migration` upgrades manifests of earlier formats. `parquet` reads untrusted tables within a memory limit.
`renaming` reuses stored trials for an amended plan, even under new names. `stored_notes` saves each note together
with its code. `example_looks` stores the trials as they were at each interim analysis (look), for a study that scores
more examples at each look. `swept_tokens` records which tokens of the texts were covered by a sweep over a step's
`position`.
"""
