"""The terms of `show` entries: described, never judged."""
