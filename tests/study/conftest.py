from tests.lab.conftest import one_thread

__all__ = ["one_thread"]
