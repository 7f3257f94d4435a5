import gc
import os
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, settings

from tests.registration.ledger import Ledger

# Property tests draw the same examples on every run and machine.
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck)
settings.load_profile("seeded")

# The processes that tests start share the cores with pytest's workers, and OpenMP's idle threads would spin on them.
os.environ.setdefault("OMP_NUM_THREADS", "1")

# nutpie compiles by Numba. PyTensor's own C compiler would only fold constants, and is slow to on a bare machine.
os.environ.setdefault("PYTENSOR_FLAGS", "cxx=")

# With torch and PyMC loaded, each full collection walks millions of objects.
gc.set_threshold(50_000)


def pytest_collection_modifyitems(items):
    """The slowest files go first, so that no worker finishes one of them alone."""
    slowest = ["test_examples", "test_crashes", "test_slurm", "test_shipped", "test_public_checkpoint", "test_stored"]
    slowest += ["test_benchmarks", "test_gpu_script", "test_reads", "test_notebooks"]
    items.sort(key=lambda item: [*slowest, item.path.stem].index(item.path.stem))


@pytest.fixture(scope="session")
def reference_data():
    """The folder of public data, checkpoints and example plans that docs/development.md describes."""
    folder = os.environ.get("HYPOTEST_TEST_DATA")
    if folder and Path(folder).is_dir():
        return Path(folder).resolve()
    stop = pytest.fail if os.environ.get("HYPOTEST_REQUIRE_DATA") else pytest.skip
    return stop("HYPOTEST_TEST_DATA does not name the folder of reference data")


@pytest.fixture(autouse=True, scope="session")
def _own_cache(tmp_path_factory):
    """No test reads or fills the developer's cache of data sets."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HYPOTEST_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True, scope="module")
def one_thread():
    """On tensors this small, threads only wait for each other, and on a busy machine they wait very long."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture(autouse=True)
def _same_initial_weights():
    """A network that a test builds has the same weights whichever tests ran before it."""
    torch.default_generator.manual_seed(0)


@pytest.fixture
def ledger(tmp_path):
    return Ledger(tmp_path / "mine.lock")
