site_name: hypotest
site_description: Preregistered hypothesis tests for machine learning
site_dir: build/site
# The site then also works when it is opened from the disk.
use_directory_urls: false

theme:
  name: material
  # System fonts, so that the site loads nothing from another host.
  font: false
  features: [navigation.sections, navigation.footer, content.code.copy, search.highlight]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate

hooks: [tools/site_hooks.py]

# Only syntax that GitHub renders too, because the pages must also read well as plain Markdown.
markdown_extensions:
  - tables
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true}

# `mkdocs build --strict` turns these warnings into errors.
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Home: index.md
  - Installation: installation.md
  - Tutorial: tutorial.md
  - Guides:
      - guides/quick-comparison.md
      - guides/ci-gate.md
      - guides/own-script.md
      - guides/existing-results.md
      - guides/benchmarks.md
      - guides/language-model-evals.md
      - guides/notebooks.md
      - guides/interventions.md
      - guides/regression-and-segmentation.md
      - guides/unlearning.md
      - guides/robustness.md
      - guides/changing-a-study.md
      - guides/clusters.md
      - guides/reviewing.md
  - Explanations:
      - explanation/verdicts.md
      - explanation/statistics.md
      - explanation/error-rates.md
      - explanation/preregistration.md
      - explanation/replications.md
      - explanation/performance.md
  - Reference:
      - Plans:
          - reference/plan-keys.md
          - reference/predictions.md
          - reference/flaws.md
          - reference/decision-rule.md
          - reference/power.md
      - Scripts and tables:
          - reference/scripts.md
          - reference/inputs.md
          - reference/tables.md
          - reference/metrics.md
      - Networks:
          - reference/data.md
          - reference/language-models.md
          - reference/targets.md
          - reference/networks.md
          - reference/conditions.md
          - reference/ablations.md
          - reference/directions.md
          - reference/unlearning.md
          - reference/attacks.md
      - Running and checking:
          - reference/commands.md
          - reference/python.md
          - reference/running.md
          - reference/locks.md
          - reference/verify.md
          - reference/reproduce.md
          - reference/file-formats.md
          - reference/limits.md
      - glossary.md
  - Development: development.md
