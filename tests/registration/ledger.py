"""A lock that is written as the commands write it, without running any trial."""

import dataclasses

from hypotest.plan.catalog import NO_CONDITION
from hypotest.plan.pilots import choose_pilot_seeds, to_pilot_plan
from hypotest.plan.predictions.resolution import resolve_design
from hypotest.registration.entries import InputDigests, PlanVersion, RunEntry
from hypotest.registration.inputs import TableInventory, hash_trials
from hypotest.registration.lock import Lock
from hypotest.sources import get_source
from hypotest.sources.networks.status import build_network_design, find_unrecorded_trials
from hypotest.sources.tables.catalog import TableCatalog, declared_seeds
from hypotest.sources.tables.definitions import measure_column_key, plan_rows_key
from tests.plan.plans import layers_of, load


class Ledger:
    """`files` has the contents of a path, where they are not simply the path itself."""

    def __init__(self, path):
        self.path = path
        self.lock = Lock.read(path)
        self.files = {}
        self.last = None

    def version(self, values, absent=False):
        """Register or amend."""
        plan, kind = load(values), "amend" if self.lock.versions else "register"
        self.lock.append(
            PlanVersion(
                kind=kind,
                plan=plan,
                norm_layers_by_model=layers_of(plan),
                locked_before_table=absent,
                models_with_existing_weights=(),
            ),
            self.path,
        )
        self.last = None
        return self

    def run(self, values=None, stored=()):
        """`stored` are trials that the run finds finished, from another version."""
        if values:
            self.version(values)
        return self._start("run", self.lock.versions[-1], stored)

    def pilot(self, values, count=2):
        plan = load(values)
        plan = to_pilot_plan(plan, choose_pilot_seeds(plan, count))
        self.lock.append(PlanVersion(kind="draft", plan=plan, norm_layers_by_model=layers_of(plan)), self.path)
        return self._start("pilot", self.lock.entries[-1], ())

    def read(self, models=("ours", "base"), seeds=(0, 1, 2), conditions=(NO_CONDITION,), values=None, measures=()):
        """Read a table in which each place has a value of its own, or that in `values` by model and seed."""
        version = self.lock.versions[-1]
        plan = version.plan
        inventory = TableInventory(
            seeds={model: declared_seeds(plan, model) or tuple(seeds) for model in plan.table_models or models},
            conditions=dict.fromkeys(plan.table_models or models, conditions),
            measure_ranges=dict.fromkeys([*plan.table_measures, *measures]),
        )

        def usual(cell):
            return float(
                hash((cell.model, cell.condition, measure_column_key(cell.measure, plan), plan_rows_key(plan)))
            )

        marks = hash_trials(
            cell._asdict() | {"seed": seed, "value": (values or {}).get((cell.model, seed), usual(cell))}
            for cell, seed in resolve_design(plan, TableCatalog(plan, inventory)).trials()
            if seed in seeds
        )
        inventory = dataclasses.replace(inventory, trial_digests=marks, digest=repr(marks))
        return self._note(RunEntry(kind="run", version=version.hash, table=inventory))

    @property
    def standing(self):
        return get_source(self.lock.entries[0].plan).compute_statuses(Lock.read(self.path), self.last)

    @property
    def outcome(self):
        """Each hypothesis's status, and the names and fates of those that count as p = 1."""
        standing = self.standing
        return standing.status, [(claim.name, claim.fate) for claim in standing.withdrawn]

    def _start(self, kind, version, stored):
        used = {cell.model for cell in build_network_design(version).cells}
        run = RunEntry(kind=kind, version=version.hash, inputs={m: self._inputs(version.plan.models[m]) for m in used})
        found = tuple((*cell, seed) for cell, seed in find_unrecorded_trials(self.lock, run, stored))
        return self._note(dataclasses.replace(run, unrecorded_trials=found, class_counts=dict.fromkeys(used, 10)))

    def _inputs(self, model):
        paths = {seed: model.checkpoint.replace("{seed}", str(seed)) for seed in model.seeds if model.checkpoint}
        data = model.data.path or "built in"
        return InputDigests(
            data=self.files.get(data, data), weights={s: self.files.get(p, p) for s, p in paths.items()}
        )

    def _note(self, run):
        self.lock.append(run, self.path)
        self.last = self.lock.runs[-1]
        return self
