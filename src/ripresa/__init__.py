"""Durable execution for plain Python and JavaScript programs, in a sandbox."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ripresa.app import App as App
    from ripresa.compiler import source_from_text as source_from_text
    from ripresa.core.checkpoint.workflow import Publication as Publication
    from ripresa.core.checkpoint.workflow import Version as Version
    from ripresa.core.run.report import ErrorInfo as ErrorInfo
    from ripresa.core.run.report import RunInfo as RunInfo
    from ripresa.core.run.report import RunReport as RunReport
    from ripresa.protocol.artifact import Artifact as Artifact
    from ripresa.protocol.artifact import Diagnostic as Diagnostic
    from ripresa.protocol.artifact import Source as Source
    from ripresa.protocol.errors import BadValue as BadValue
    from ripresa.protocol.errors import Fenced as Fenced
    from ripresa.protocol.errors import NotFound as NotFound
    from ripresa.protocol.errors import Refused as Refused
    from ripresa.protocol.errors import RipresaError as RipresaError
    from ripresa.protocol.errors import SandboxError as SandboxError
    from ripresa.protocol.errors import StoreError as StoreError
    from ripresa.protocol.errors import Unreachable as Unreachable
    from ripresa.protocol.limits import Limits as Limits
    from ripresa.protocol.operations import Retry as Retry
    from ripresa.protocol.policy import Policy as Policy
    from ripresa.runtime.blocking import BlockingEntity as BlockingEntity
    from ripresa.runtime.blocking import BlockingRun as BlockingRun
    from ripresa.runtime.blocking import BlockingRuntime as BlockingRuntime
    from ripresa.runtime.entity import Entity as Entity
    from ripresa.runtime.entity import EntityInfo as EntityInfo
    from ripresa.runtime.errors import AlreadyFinished as AlreadyFinished
    from ripresa.runtime.errors import InvalidProgram as InvalidProgram
    from ripresa.runtime.errors import OperationFailed as OperationFailed
    from ripresa.runtime.errors import RunCancelled as RunCancelled
    from ripresa.runtime.errors import RunError as RunError
    from ripresa.runtime.errors import RunFailed as RunFailed
    from ripresa.runtime.errors import RunHalted as RunHalted
    from ripresa.runtime.preflight import Misfit as Misfit
    from ripresa.runtime.project import open_project as open_project
    from ripresa.runtime.run import ReplayReport as ReplayReport
    from ripresa.runtime.run import Run as Run
    from ripresa.runtime.runtime import Runtime as Runtime
    from ripresa.runtime.schedules import ScheduleInfo as ScheduleInfo
    from ripresa.runtime.starting import Signal as Signal
    from ripresa.worker.handlers.base import CapabilityError as CapabilityError
    from ripresa.worker.handlers.base import StepContext as StepContext
    from ripresa.worker.handlers.entity import EntityContext as EntityContext
    from ripresa.worker.handlers.machine import Done as Done
    from ripresa.worker.handlers.machine import Next as Next
else:
    # Loaded on first use, so that the command line starts quickly.
    _MODULES = {
        "app": "App",
        "compiler": "source_from_text",
        "core.checkpoint.workflow": "Publication Version",
        "core.run.report": "ErrorInfo RunInfo RunReport",
        "runtime.project": "open_project",
        "protocol.artifact": "Artifact Diagnostic Source",
        "protocol.errors": "BadValue Fenced NotFound Refused RipresaError SandboxError StoreError"
        " Unreachable",
        "protocol.limits": "Limits",
        "protocol.operations": "Retry",
        "protocol.policy": "Policy",
        "runtime.blocking": "BlockingEntity BlockingRun BlockingRuntime",
        "runtime.entity": "Entity EntityInfo",
        "runtime.errors": "AlreadyFinished InvalidProgram OperationFailed"
        " RunCancelled RunError RunFailed RunHalted",
        "runtime.preflight": "Misfit",
        "runtime.run": "ReplayReport Run",
        "runtime.runtime": "Runtime",
        "runtime.schedules": "ScheduleInfo",
        "runtime.starting": "Signal",
        "worker.handlers.base": "CapabilityError StepContext",
        "worker.handlers.entity": "EntityContext",
        "worker.handlers.machine": "Done Next",
    }
    _HOMES = {name: module for module, names in _MODULES.items() for name in names.split()}
    __all__ = sorted(_HOMES)

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'ripresa' has no attribute {name!r}")
        return getattr(import_module(f"ripresa.{_HOMES[name]}"), name)
