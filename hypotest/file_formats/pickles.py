"""Read a pickle without running any code.

`pickle.load` imports and calls whatever a file names, and `numpy.load` either does the same or refuses all pickles.
Here each class and function is replaced by an `InertObject`, which only remembers the arguments that it receives.
Callers build the arrays or tensors that they need from those arguments.
"""

import pickle
from collections.abc import Callable
from typing import IO, Any, ClassVar


class InertObject:
    """A placeholder for a pickled object of any class, or for the result of any call.

    Attributes:
        name: The qualified name of the class or function that the pickle asked for.
        args: The positional arguments of the call.
        state: The state that the pickle set on the object.
        entries: The items that the pickle assigned, if the object is a mapping.
    """

    name: ClassVar[str] = ""
    args: tuple[Any, ...]
    state: Any
    entries: dict[Any, Any]

    def __new__(cls, *args: Any, **_: Any) -> "InertObject":
        self = super().__new__(cls)
        self.args, self.state, self.entries = args, None, {}
        return self

    def __init__(self, *_: Any, **__: Any) -> None:
        pass

    def __call__(self, *args: Any) -> "InertObject":
        return InertObject(*args)

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, key: Any, value: Any) -> None:
        self.entries[key] = value

    def extend(self, _: Any) -> None:
        """Discard the items of lists and sets, which no caller needs."""

    append = add = extend


class InertUnpickler(pickle.Unpickler):
    """An unpickler that builds only plain values and `InertObject`s. It never imports what a file names.

    Args:
        file: The pickle.
        on_global: Called with the qualified name of each class or function that the pickle asks for. It may raise an
            exception to refuse the file.
        encoding: The encoding of the strings that Python 2 pickled.
    """

    def __init__(self, file: IO[bytes], on_global: Callable[[str], None], encoding: str) -> None:
        super().__init__(file, encoding=encoding, errors="replace")
        self._on_global = on_global

    def find_class(self, module: str, name: str) -> type:
        qualified_name = f"{module}.{name}"
        self._on_global(qualified_name)
        return type("Inert", (InertObject,), {"name": qualified_name})
