"""Models calls of library functions, some of which perform operations."""

from ripresa.compiler.flow.calls import Calls, Performed
from ripresa.compiler.flow.cells import Value, Where
from ripresa.compiler.flow.functions import FUNCTIONS, call_through
from ripresa.compiler.flow.methods import METHODS
from ripresa.compiler.flow.values import Invocation, Library, Method, Object

# A program that gets the event loop can set a timer with its `call_later`.
_GET_THE_LOOP = ("asyncio.get_running_loop", "asyncio.get_event_loop")
# Library functions that the guests carry out as operations.
_PERFORMS = {
    **dict.fromkeys(("print", "pprint.pprint", "pprint.pp"), "log"),
    **{f"console.{name}": "log" for name in ("log", "info", "warn", "error", "debug")},
    **{f"asyncio.{name}": "sleep" for name in ("sleep", "wait_for", "timeout", "timeout_at")},
    "asyncio.Timeout": "sleep",
    **dict.fromkeys(_GET_THE_LOOP, "sleep"),
}
_SLEEPS_IF_TIMED = ("asyncio.wait", "asyncio.as_completed")


def is_modelled(name: str) -> bool:
    return name in FUNCTIONS or name in _PERFORMS or name in _SLEEPS_IF_TIMED


def only_may_perform(callee: Value) -> bool:
    return isinstance(callee, Library) and callee.name in _GET_THE_LOOP


class Flow(Calls):
    """The complete solver, with the heap, calls and the library."""

    def call_builtin(self, callee: Library | Method, call: Invocation) -> None:
        if isinstance(callee, Library):
            name = callee.name
            timed = name in _SLEEPS_IF_TIMED and self.argument(call, None, "timeout")
            if name in _PERFORMS or (timed and timed is not self.nothing):
                self.performed.append(Performed(_PERFORMS.get(name, "sleep"), call))
            is_log = _PERFORMS.get(name) == "log"
            if model := FUNCTIONS.get("repr" if is_log else name):
                model(self, call)
            else:
                self.call_unmodelled(callee, call)
        elif not isinstance(callee.obj, Object):
            call_through(self, call, callee)
        elif callee.name in METHODS and callee.obj.kind != "promise":
            METHODS[callee.name](self, call, callee.obj)
        else:
            self.call_unmodelled(callee, call)

    def lose(self, value: Value, where: Where | None) -> None:
        if isinstance(value, Library) and value.name in ("asyncio", "console"):
            self.performed.append(Performed("sleep" if value.name == "asyncio" else "log", None))
        super().lose(value, where)
