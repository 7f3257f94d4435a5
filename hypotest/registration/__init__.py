"""The lock of a plan, its amendments and sealed texts, and the status that the order of events gives."""
