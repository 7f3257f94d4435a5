"""From a preregistration's YAML to what it predicts, and the lock that records it. Never imports torch."""
