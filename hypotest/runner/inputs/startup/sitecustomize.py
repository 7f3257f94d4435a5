"""Record the inputs that a command's Python process uses, and load any other `sitecustomize` that this one shadows.

Python imports this file at startup. It runs in the user's interpreter, where hypotest may not be installed, so it loads
`events.py` by path.
"""

import os
import sys

_HERE = os.path.dirname(os.path.abspath(__file__))

if __name__ == "sitecustomize":
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _HERE]
    if hasattr(sys, "addaudithook") and os.environ.get("HYPOTEST_EVENT_LOG"):
        from importlib.machinery import SourceFileLoader

        _loader = SourceFileLoader("_hypotest_events", os.path.join(os.path.dirname(_HERE), "events.py"))
        _events = type(sys)(_loader.name)  # An empty module, made without importing `types`.
        _events.__file__ = _loader.path
        _loader.exec_module(_events)
        _events.observe_this_process()
    # This folder is no longer on sys.path, so importing the same name again finds the shadowed module, if any.
    _this_module = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        sys.modules[__name__] = _this_module
        if getattr(error, "name", __name__) != __name__:  # A shadowed module exists, and one of its imports failed.
            raise
