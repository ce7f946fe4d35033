"""Durable execution for plain Python and JavaScript programs, in a sandbox."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ripresa.app import App as App
    from ripresa.compiler import source_from_text as source_from_text
    from ripresa.core.run.report import RunInfo as RunInfo
    from ripresa.core.run.report import RunReport as RunReport
    from ripresa.protocol.artifact import Artifact as Artifact
    from ripresa.protocol.artifact import Diagnostic as Diagnostic
    from ripresa.protocol.artifact import Source as Source
    from ripresa.protocol.errors import BadValue as BadValue
    from ripresa.protocol.errors import NotFound as NotFound
    from ripresa.protocol.errors import Refused as Refused
    from ripresa.protocol.errors import RipresaError as RipresaError
    from ripresa.protocol.errors import SandboxError as SandboxError
    from ripresa.protocol.errors import StoreError as StoreError
    from ripresa.protocol.limits import Limits as Limits
    from ripresa.protocol.operations import Retry as Retry
    from ripresa.runtime.blocking import BlockingRun as BlockingRun
    from ripresa.runtime.blocking import BlockingRuntime as BlockingRuntime
    from ripresa.runtime.errors import InvalidProgram as InvalidProgram
    from ripresa.runtime.errors import RunCancelled as RunCancelled
    from ripresa.runtime.errors import RunError as RunError
    from ripresa.runtime.errors import RunFailed as RunFailed
    from ripresa.runtime.errors import RunHalted as RunHalted
    from ripresa.runtime.run import Run as Run
    from ripresa.runtime.runtime import Runtime as Runtime
    from ripresa.worker.capability import CapabilityError as CapabilityError
    from ripresa.worker.capability import StepContext as StepContext
else:
    # Loaded on first use: guest processes import this package too, and need none of these.
    _MODULES = {
        "app": "App",
        "compiler": "source_from_text",
        "core.run.report": "RunInfo RunReport",
        "protocol.artifact": "Artifact Diagnostic Source",
        "protocol.errors": "BadValue NotFound Refused RipresaError SandboxError StoreError",
        "protocol.limits": "Limits",
        "protocol.operations": "Retry",
        "runtime.blocking": "BlockingRun BlockingRuntime",
        "runtime.errors": "InvalidProgram RunCancelled RunError RunFailed RunHalted",
        "runtime.run": "Run",
        "runtime.runtime": "Runtime",
        "worker.capability": "CapabilityError StepContext",
    }
    _HOMES = {name: module for module, names in _MODULES.items() for name in names.split()}
    __all__ = sorted(_HOMES)

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'ripresa' has no attribute {name!r}")
        return getattr(import_module(f"ripresa.{_HOMES[name]}"), name)
