"""The rules for what a token may use. The remote client imports them, so they need no extra."""

from collections.abc import Collection, Mapping, Sequence
from typing import get_args

from msgspec.structs import replace

from ripresa.client.checking import UNKNOWN_CODES
from ripresa.client.tokens import Scope, Token
from ripresa.protocol.artifact import Diagnostic
from ripresa.protocol.errors import Forbidden
from ripresa.protocol.operations import Section
from ripresa.protocol.policy import Policy, Subject, refusal

# The advice in these diagnostics could name something that is not exposed. The advice for an
# unknown operation names only those of `ctx` or of an exposed entity, so it is safe.
ABSENCES = UNKNOWN_CODES - {"unknown-operation"}


def confinement(expose: Mapping[Subject, list[str]]) -> Policy:
    """The policy for submitted source, which may use only the names that are exposed.

    An operation can get at the host only through such a name, and a signal cannot leave the run's
    own tree. So operations and signals are all allowed, unless `expose` lists some.
    """
    closed: dict[Subject, list[str]] = {section: [] for section in get_args(Section)}
    return Policy(allow={**closed, "signals": ["*"], **expose}, untrusted=True)


def require_scopes(token: Token, *scopes: Scope) -> None:
    for scope in scopes:
        if scope not in token.scopes:
            raise Forbidden(f"the token {token.name!r} does not have the scope {scope!r}")


def require_allowed(token: Token, subject: Subject, name: str) -> None:
    if reason := refusal([token.policy], subject, name):
        raise Forbidden(f"the token's {reason}")


def require_exposed(
    token: Token,
    confined: Policy,
    operators: Sequence[Policy],
    op: str,
    subject: Subject,
    name: str,
) -> None:
    """Using host code directly must give a token no more than `ctx.<op>` in its programs would."""
    uses: list[tuple[Subject, str]] = [(subject, name), ("operations", op)]
    for kind, used in uses:
        require_allowed(token, kind, used)
        if "admin" in token.scopes:
            continue
        if confined.forbids(kind, used):
            raise Forbidden(f"{used!r} is not among the {kind} that `[server] expose` lists")
        if reason := refusal(operators, kind, used):
            raise Forbidden(f"the server's {reason}")


def discreet(found: Sequence[Diagnostic], own: Collection[Diagnostic] = ()) -> list[Diagnostic]:
    """Hide from these diagnostics whether an unexposed name exists, and what it takes.

    `own` are the diagnostics that come from the source alone, and so reveal nothing of the app.
    """
    if denied := [each for each in found if each.code == "policy" and each.severity == "error"]:
        found = [each for each in found if each in own] + denied
    advice = "use only what the operator has exposed"
    return [replace(each, fix=advice) if each.code in ABSENCES else each for each in found]


def has_policy(token: Token) -> bool:
    return token.policy != Policy()


def require_no_policy(token: Token, action: str) -> None:
    if has_policy(token):
        raise Forbidden(f"a token with a policy cannot {action}, since the run would not obey it")


def identity(token: Token) -> str:
    return f"token:{token.name}"


def owner(token: Token) -> str:
    """The owner of what this token starts and publishes. An admin acts as the operator, ""."""
    return "" if "admin" in token.scopes else identity(token)


def may_act_on_any_run(token: Token) -> bool:
    return "others" in token.scopes or "admin" in token.scopes


def may_see_tracebacks(token: Token) -> bool:
    """They show the host's code, so they are not for a token that submits work of its own."""
    if "admin" in token.scopes:
        return True
    submits = "run" in token.scopes or "publish" in token.scopes
    return "read" in token.scopes and not submits


def require_own_turn(token: Token, priority: int, labels: Collection[str], fair_by: str) -> None:
    """Keep a narrow token from holding up the runs of others.

    With the label that workers take turns by, it could use up another tenant's turns, or get more
    turns by giving each run a new value.
    """
    if may_act_on_any_run(token):
        return
    lacks = f"needs the scope 'others', which the token {token.name!r} does not have"
    if priority > 0:
        raise Forbidden(f"a priority above 0 {lacks}")
    if fair_by in labels:
        raise Forbidden(f"workers take turns by the label {fair_by}, so setting it {lacks}")
