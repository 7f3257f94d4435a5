"""The tables and the manifest that pass from the torch side to the statistics side. Never imports torch."""
