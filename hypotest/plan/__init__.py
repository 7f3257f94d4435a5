"""From a preregistration's YAML to the design that it predicts. Nothing here imports torch."""
