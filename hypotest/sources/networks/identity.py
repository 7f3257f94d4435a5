# MERGED
from hypotest.sources.networks.status import IdentifyingCatalog as IdentifyingCatalog
from hypotest.sources.networks.status import identity_ignoring_classes as identity_ignoring_classes
from hypotest.sources.networks.status import identity_ignoring_examples as identity_ignoring_examples
from hypotest.sources.networks.status import _trial_key as _trial_key
from hypotest.sources.networks.status import _weights_identity as _weights_identity
from hypotest.sources.networks.status import _source_model_keys as _source_model_keys
from hypotest.sources.networks.status import _has_no_effect as _has_no_effect
