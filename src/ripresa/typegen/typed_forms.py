"""The overloads of `ctx` that take the app's own functions and classes. Only Python has them."""

from collections.abc import Iterator
from typing import NamedTuple

DEFINITIONS = '''\
A = TypeVar("A")
P = ParamSpec("P")
R = TypeVar("R", covariant=True)
Ts = TypeVarTuple("Ts")

_Async: TypeAlias = Coroutine[Any, Any, T]

class _WithStep(Protocol[*Ts, R]):
    def __call__(self, *args: *Ts, step: StepContext) -> R: ...

class _Class(Protocol[P]):
    def mro(self) -> list[type]: ...
    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> object: ...

class _ClassByPosition(Protocol[*Ts]):
    def mro(self) -> list[type]: ...
    def __call__(self, *args: *Ts) -> object: ...

class _PlainClass(Protocol):
    def mro(self) -> list[type]: ...
    def __call__(self) -> object: ...

class _PydanticModel(Protocol):
    def model_dump(self) -> Any: ...

class _Dataclass(Protocol):
    __dataclass_fields__: ClassVar[dict[str, Any]]

class Child(str, Generic[R]):
    """The id of a detached child, whose result `ctx.join` gives as an `R`."""
'''

# It stands for the operation's options, as keywords.
OPTIONS = "<options>"

# A `ParamSpec` admits no further keyword, and cannot drop a last parameter. So where there are
# options, or a context after the arguments, the arguments go by position.
_ANY_WAY = "*args: P.args, **kwargs: P.kwargs"
_BY_POSITION = "*args: *Ts"


class Form(NamedTuple):
    parameters: str
    gives: str = "T"


def _both_styles(*forms: Form) -> Iterator[Form]:
    """Each form for an async function and for a plain one. `{}` is the function's return type."""
    for parameters, gives in forms:
        yield Form(parameters.format("_Async[T]"), gives)
        yield Form(parameters.format("T"), gives)


def _capability(function: str, arguments: str = f"{_BY_POSITION}, {OPTIONS}") -> Form:
    return Form(f"capability: {function}, /, {arguments}")


_OPERATIONS = [
    Form(f"operation: Callable[{takes}, {{}}], key: str | int, /, {arguments}")
    for takes, arguments in [
        ("[Any, *Ts, EntityContext]", _BY_POSITION),
        ("Concatenate[Any, EntityContext, P]", _ANY_WAY),
        ("Concatenate[Any, P]", _ANY_WAY),
    ]
]
_WORKFLOWS = [
    "workflow: Callable[[Any, A], {}], params: A",
    "workflow: Callable[[Any], {}], params: Any = ...",
]

FORMS: dict[str, list[Form]] = {
    "call": [
        # A machine's result has no declared type, and a plain class declares no constructor.
        Form(f"machine: _Class[P], /, {_ANY_WAY}", "Any"),
        Form(f"machine: _ClassByPosition[*Ts], /, {_BY_POSITION}, {OPTIONS}", "Any"),
        Form("machine: _PlainClass, /, *args: Any, **params: Any", "Any"),
        *_both_styles(
            _capability("Callable[[*Ts, StepContext], {}]"),
            _capability("_WithStep[*Ts, {}]"),
            _capability("Callable[Concatenate[StepContext, P], {}]", _ANY_WAY),
            _capability("Callable[[StepContext, *Ts], {}]"),
            _capability("Callable[P, {}]", _ANY_WAY),
            _capability("Callable[[*Ts], {}]"),
        ),
        # mypy infers no result through this protocol, and would otherwise refuse the call.
        _capability("_WithStep[*Ts, Any]")._replace(gives="Any"),
    ],
    "call_entity": [*_both_styles(*_OPERATIONS)],
    "signal_entity": [Form(each.parameters.format("Any"), "None") for each in _OPERATIONS],
    "spawn": [
        *_both_styles(
            *(
                Form(f"{workflow}, *, id: str | None = ..., detach: {detach}", gives)
                for workflow in _WORKFLOWS
                for detach, gives in [("Literal[False] = ...", "T"), ("Literal[True]", "Child[T]")]
            )
        )
    ],
    "join": [Form(f"id: Child[T], *, {OPTIONS}")],
    "wait_signal": [
        Form(f"kind: type[T], /, *, {OPTIONS}"),
        Form(f"name: str, kind: type[T], /, *, {OPTIONS}"),
        Form(f"name: str, kind: UnionType, /, *, {OPTIONS}", "Any"),
    ],
    "signal": [Form("run_id: str, value: _PydanticModel | _Dataclass, /", "None")],
}
