"""From a design to tables of trials: what must be computed, what is already stored, and the work itself."""
