# MERGED
from hypotest.runner.inputs.state import _MIN_AGE_NANOSECONDS as _MIN_AGE_NANOSECONDS
from hypotest.runner.inputs.state import _MAX_SAVED_FILES as _MAX_SAVED_FILES
from hypotest.runner.inputs.state import Fingerprint as Fingerprint
from hypotest.runner.inputs.state import FingerprintCache as FingerprintCache
