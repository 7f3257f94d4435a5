# MERGED
from hypotest.registration.inputs import SeedsByModelAndCondition as SeedsByModelAndCondition
from hypotest.registration.inputs import TrialDigest as TrialDigest
from hypotest.registration.inputs import TableInventory as TableInventory
from hypotest.registration.inputs import hash_trials as hash_trials
