"""What the Python compiler and the Python guest agree on: the library, and the lowered form."""

import os.path
import sys
from collections.abc import Mapping
from types import CodeType
from typing import Any, NamedTuple

from ripresa.protocol.artifact import SecondParameter

# The global name under which lowered code finds its run's guard.
GUARD = "__run__"
# The package that holds a program's files.
PACKAGE = "__program__"
# The decorator that stands in for the app's own in the source of a workflow, as in
# `@__declared__("capability", "charge")`. It gives the kind and the name of what it decorates.
DECLARED = "__declared__"
# This attribute of a transaction's function names the parameter that gets the app's database.
FILLED_IN = "_ripresa_filled_in"


class Definition(NamedTuple):
    """A top-level statement that a guest may execute once for all of its runs."""

    name: str  # the name that it binds
    code: CodeType
    reads: tuple[tuple[str, ...], ...]  # dotted names
    calls: tuple[tuple[str, ...], ...]  # those among them that it calls
    is_adjacent: bool  # no statement comes between the previous definition and this one


class Lowered(NamedTuple):
    """`Artifact.code` is this, marshalled as a plain tuple."""

    entry: str
    code: dict[str, CodeType]  # by path
    # From `compiler/old_sites.py`, by path and by the line and byte where the call ends.
    old_fork_sites: dict[tuple[str, int, int], str]
    modules: list[str]  # which of `MODULES` the guest must load
    codecs: list[str]  # the text codecs that the program's source names
    function: str = ""  # as in `Source`
    packages: tuple[str, ...] = ()  # those that its source imports, as `package_of` names them
    definitions: tuple[tuple[Any, ...], ...] = ()  # each is a `Definition`
    is_annotated: bool = False  # whether any declaration has a type for a value
    second_parameter: SecondParameter = ""  # these two are as in `ParamsUse`
    has_typed_params: bool = False


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Ways to change an object other than by assignment. Lowered code tells its guard of their use.
ATTRIBUTE_TABLES = _names("__dict__ __annotations__ __kwdefaults__ __globals__")
ATTRIBUTE_WRITERS = _names("__setattr__ __delattr__")

# The modules that a program may import.
MODULES = _names("""
    __future__ abc array ast asyncio base64 binascii bisect builtins bz2 calendar cmath codecs
    collections collections.abc colorsys configparser contextlib contextvars copy csv dataclasses
    datetime decimal difflib email email.base64mime email.charset email.contentmanager
    email.encoders email.errors email.feedparser email.generator email.header email.headerregistry
    email.iterators email.message email.mime email.mime.application email.mime.audio email.mime.base
    email.mime.image email.mime.message email.mime.multipart email.mime.nonmultipart email.mime.text
    email.parser email.policy email.quoprimime email.utils enum errno fnmatch fractions functools
    graphlib gzip hashlib heapq hmac html html.entities html.parser http http.cookies importlib
    importlib.metadata inspect io ipaddress itertools json json.decoder json.encoder keyword logging
    lzma math mimetypes ntpath numbers operator os os.path pathlib plistlib posixpath pprint queue
    quopri random re reprlib ripresa ripresa.program secrets shlex stat statistics string stringprep
    struct sys tarfile textwrap threading time token tokenize tomllib traceback types typing
    unicodedata urllib urllib.parse uuid warnings wave weakref xml xml.dom xml.dom.minidom
    xml.dom.pulldom xml.etree xml.etree.ElementTree xml.parsers xml.parsers.expat xml.sax
    xml.sax.handler xml.sax.saxutils xml.sax.xmlreader zipfile zlib zoneinfo
""")

# `dataclasses` recognises these modules by identity when it reads annotations, so runs get the real
# ones. Of any other module they get a copy, with its public names.
NOT_COPIED = ("dataclasses", "typing")

# Every app allows this package. These modules come with it, and count as parts of it.
PYDANTIC = "pydantic"
PYDANTIC_MODULES = _names("annotated_types pydantic pydantic_core typing_extensions")

_CAPABILITY = "do this in a capability, and reach it with ctx.call"
_SIBLINGS = (
    f"programs get the pure standard library and `from . import sibling`; else {_CAPABILITY}"
)
_BRANCHES = "use ctx.parallel or ctx.map"

_PARAMS = "take input from ctx.params"
_SETTINGS = "pass the value in the workflow's params, or return it from a capability"
_IMPORT = "use an import statement; import a file of your own with `from . import sibling`"
_MAIN_GUARD = 'put it under `if __name__ == "__main__":`, which a run skips'
_FILES = f"for files, {_CAPABILITY}"
# The advice for a function of the library that is given a file's name.
INSTEAD_OF_FILE = f"pass an io.BytesIO or io.StringIO, or the text itself; {_FILES}"

_INSTEAD_OF_MODULE = {
    **dict.fromkeys(("_thread", "concurrent", "multiprocessing"), _BRANCHES),
    **dict.fromkeys(("argparse", "fileinput", "getopt", "getpass", "optparse"), _PARAMS),
    **dict.fromkeys(("copyreg", "marshal", "pickle"), "use json, or copy.deepcopy"),
    **dict.fromkeys(("cProfile", "doctest", "profile", "timeit", "unittest"), _MAIN_GUARD),
    **dict.fromkeys(("importlib", "pkgutil", "runpy"), _IMPORT),
    **dict.fromkeys(("gettext", "locale", "platform", "sysconfig"), _SETTINGS),
    "atexit": "use `with`, or try/finally",
    "gc": "leave it out, since collections are not the program's to see",
    "pdb": "use breakpoint()",
    "sched": "use ctx.sleep",
    "signal": "use ctx.wait_signal, or catch Cancelled",
    "tempfile": f"use io.BytesIO or io.StringIO; {_FILES}",
}

_PATH_TEXT = _names("""
    altsep basename commonpath commonprefix curdir dirname extsep isabs join normcase normpath
    pardir pathsep sep split splitdrive splitext splitroot
""")
_PATH_ADVICE = f"use the functions that only work on text, such as join and normpath; {_FILES}"

# Modules that are only partly available: the names that are, and advice for any other name.
_ONLY = {
    "asyncio": (
        _names("""
            ALL_COMPLETED AbstractEventLoop Barrier BoundedSemaphore BrokenBarrierError
            CancelledError Condition Event FIRST_COMPLETED FIRST_EXCEPTION Future InvalidStateError
            LifoQueue Lock PriorityQueue Queue QueueEmpty QueueFull QueueShutDown Semaphore Task
            TaskGroup Timeout TimeoutError all_tasks as_completed create_task current_task
            ensure_future gather get_event_loop get_running_loop iscoroutine iscoroutinefunction
            isfuture shield sleep timeout timeout_at wait wait_for
        """),
        f"write `async def run(ctx)`, which runs in a loop; for I/O and threads, {_CAPABILITY}",
    ),
    "http": (_names("HTTPMethod HTTPStatus cookies"), _CAPABILITY),
    "importlib": (_names("metadata"), _IMPORT),
    "importlib.metadata": (_names("PackageNotFoundError version"), _CAPABILITY),
    "inspect": (
        _names("""
            BoundArguments CORO_CLOSED CORO_CREATED CORO_RUNNING CORO_SUSPENDED CO_ASYNC_GENERATOR
            CO_COROUTINE CO_GENERATOR CO_VARARGS CO_VARKEYWORDS FullArgSpec GEN_CLOSED GEN_CREATED
            GEN_RUNNING GEN_SUSPENDED Parameter Signature cleandoc get_annotations getattr_static
            getcallargs getcoroutinestate getdoc getfullargspec getgeneratorstate getmembers
            getmembers_static getmro isabstract isasyncgen isasyncgenfunction isawaitable isbuiltin
            isclass iscode iscoroutine iscoroutinefunction isdatadescriptor isframe isfunction
            isgenerator isgeneratorfunction isgetsetdescriptor ismemberdescriptor ismethod
            ismethoddescriptor ismethodwrapper ismodule isroutine istraceback markcoroutinefunction
            signature unwrap
        """),
        "use inspect.signature for a function, or traceback.extract_stack for its callers",
    ),
    "logging": (
        _names("""
            CRITICAL DEBUG ERROR INFO Logger NOTSET WARNING basicConfig critical debug error
            exception getLogger info log warning
        """),
        "loggers write to the run's log, and need no handler or formatter",
    ),
    "ntpath": (_PATH_TEXT, _PATH_ADVICE),
    "os": (
        _names("""
            PathLike SEEK_CUR SEEK_END SEEK_SET altsep curdir error extsep fsdecode fsencode fspath
            linesep name pardir path pathsep sep
        """),
        f"for files and processes, {_CAPABILITY}",
    ),
    **dict.fromkeys(("os.path", "posixpath"), (_PATH_TEXT | {"relpath"}, _PATH_ADVICE)),
    "pathlib": (
        _names("PurePath PurePosixPath PureWindowsPath"),
        f"use PurePosixPath for names; {_FILES}",
    ),
    "ripresa": (_names("CapabilityError program"), "import from ripresa.program"),
    "sys": (
        _names("""
            byteorder exc_info exception exit float_info float_repr_style get_int_max_str_digits
            getdefaultencoding getrecursionlimit hash_info hexversion int_info intern maxsize
            maxunicode platform set_int_max_str_digits setrecursionlimit stderr stdout version
            version_info
        """),
        f"it tells of the process, which differs on replay; {_SETTINGS}",
    ),
    "threading": (_names("Lock RLock get_ident local"), _BRANCHES),
    "traceback": (
        _names("""
            FrameSummary StackSummary extract_stack extract_tb format_exc format_exception
            format_exception_only format_list format_stack format_tb print_exc print_exception
            print_stack print_tb
        """),
        "use traceback.format_exception or traceback.extract_tb",
    ),
    "urllib": (_names("parse"), _CAPABILITY),
    "warnings": (
        _names("""
            WarningMessage catch_warnings deprecated filterwarnings resetwarnings simplefilter warn
        """),
        "use warnings.warn, which writes to the run's log, or catch_warnings(record=True)",
    ),
    "weakref": (
        _names("""
            ReferenceType WeakKeyDictionary WeakMethod WeakSet WeakValueDictionary proxy ref
        """),
        "objects die at moments that differ on replay, so use `with` or try/finally",
    ),
    "xml.etree": (_names("ElementTree"), "use xml.etree.ElementTree"),
}

# Names that are unavailable although their module is allowed, each with advice of its own.
_WITHHELD = {
    **{f"{module}.main": _PARAMS for module in ("ast", "gzip", "quopri", "tarfile", "tokenize")},
    **{f"mimetypes.{name}": "use mimetypes.add_type" for name in ("init", "read_mime_types")},
    **{f"os.{name}": _SETTINGS for name in ("environ", "environb", "getenv")},
    **{f"sys.{name}": _PARAMS for name in ("argv", "stdin")},
    **{f"sys.{name}": _IMPORT for name in ("modules", "path")},
    **{f"xml.parsers.expat.{name}": "read ExpatError.code" for name in ("errors", "model")},
    "codecs.open": _CAPABILITY,
    "codecs.register": "call your own function",
    "codecs.register_error": "catch UnicodeError",
    "codecs.unregister": "call your own function",
    "contextlib.chdir": _CAPABILITY,
    "contextlib.redirect_stderr": "use print(..., file=stream)",
    "contextlib.redirect_stdout": "use print(..., file=stream)",
    "decimal.DefaultContext": "use decimal.getcontext()",
    "io.FileIO": _CAPABILITY,
    "io.open": _CAPABILITY,
    "io.open_code": _CAPABILITY,
    "os.urandom": f"use ctx.uuid(), or {_CAPABILITY}",
    "time.sleep": "use ctx.sleep",
    "tokenize.open": _CAPABILITY,
    "uuid.getnode": _CAPABILITY,
    "uuid.uuid1": "use ctx.uuid()",
    "xml.dom.registerDOMImplementation": "use xml.dom.minidom",
    "zipfile.main": _PARAMS,
    "zoneinfo.reset_tzpath": "every zone is already there",
}

# These take either a stream or the name of a file. A program can only give them a stream.
TAKE_STREAMS = _names("""
    bz2.BZ2File bz2.open gzip.GzipFile gzip.open lzma.LZMAFile lzma.open tarfile.TarFile
    tarfile.open wave.open xml.dom.minidom.parse xml.dom.pulldom.parse
    xml.etree.ElementTree.iterparse xml.etree.ElementTree.parse xml.sax.parse zipfile.ZipFile
""")

# What `sys.platform` is in every run, since one may be replayed on another system.
PLATFORM = "linux"

REFUSED_BUILTINS = {
    "open": _CAPABILITY,
    "input": _PARAMS,
    "eval": "write the code out, or read data with json.loads",
    "exec": "write the code out",
    "compile": "write the code out",
    "__import__": "use an import statement",
    "help": "use ctx.log",
    "exit": "end with return or raise",
    "quit": "end with return or raise",
}


class Ambient(NamedTuple):
    """A function that reads the real clock or ambient randomness."""

    fix: str
    pure_with: int | None = None  # given this many arguments, it reads neither


SEED_IT = "use ctx.random(), or a generator from random.Random(ctx.uuid())"
_CLOCKS = _names("time monotonic perf_counter process_time thread_time clock_gettime")
_SECRETS = _names("choice randbelow randbits token_bytes token_hex token_urlsafe SystemRandom")
_NOW = Ambient("use datetime.fromtimestamp(ctx.now(), timezone.utc)")

AMBIENT = {
    **{
        f"time.{clock}{unit}": Ambient("use ctx.now()") for clock in _CLOCKS for unit in ("", "_ns")
    },
    **{f"time.{name}": Ambient("pass ctx.now()", 1) for name in ("gmtime", "localtime", "ctime")},
    "time.asctime": Ambient("pass time.gmtime(ctx.now())", 1),
    "time.strftime": Ambient("pass time.gmtime(ctx.now())", 2),
    "datetime.datetime.now": _NOW,
    "datetime.datetime.utcnow": _NOW,
    "datetime.datetime.today": _NOW,
    "datetime.date.today": Ambient("use date.fromtimestamp(ctx.now())"),
    **{f"uuid.uuid{version}": Ambient("use ctx.uuid()") for version in (4, 6, 7, 8)},
    "random.SystemRandom": Ambient(SEED_IT),
    **{f"secrets.{name}": Ambient(f"use ctx.uuid(), or {_CAPABILITY}") for name in _SECRETS},
}

# In a guest with packages, these follow the run's clock and seed. A model that is shared with the
# app cannot use `ctx`, so it may name them in a `default_factory`.
FOR_DEFAULTS = _names("""
    datetime.date.today datetime.datetime.now datetime.datetime.today datetime.datetime.utcnow
    time.time uuid.uuid4
""")

# The functions of `random` that cannot be replayed unless their generator is seeded.
DRAWS = _names("""
    betavariate binomialvariate choice choices expovariate gammavariate gauss getrandbits
    lognormvariate normalvariate paretovariate randbytes randint random randrange sample shuffle
    triangular uniform vonmisesvariate weibullvariate
""")


def package_of(module: str) -> str | None:
    """The package that must be allowed for this import. None for the library and for Ripresa."""
    top = module.partition(".")[0]
    if top in sys.stdlib_module_names or top in ("ripresa", "__main__", PACKAGE):
        return None
    return PYDANTIC if top in PYDANTIC_MODULES else top


def instead_of_package(package: str) -> str:
    """What to do about the import of a package that the app does not allow."""
    return (
        f'if it only computes, add "{package}" to `[programs] packages` in ripresa.toml or to'
        f" `App(packages=...)`; import a file of your own with `from . import {package}`;"
        f" else {_CAPABILITY}"
    )


def instead_of_optional(package: str) -> str:
    """What to do about a package that is not loaded, since the program seems not to need it."""
    return f"use {package} outside `try`, in code that `run` calls by name, and allow it in the app"


def instead_of_module(module: str, otherwise: str = _SIBLINGS) -> str:
    """What to do in place of importing a module that is not in `MODULES`."""
    return _INSTEAD_OF_MODULE.get(module.partition(".")[0], otherwise)


def instead_of_name(module: str, name: str) -> str | None:
    """What to do in place of using this name of an allowed module; None if programs may use it."""
    if module == "builtins":
        return REFUSED_BUILTINS.get(name)
    names, fix = _ONLY.get(module, ((), None))
    is_private = name.startswith("_") and not name.startswith("__")
    if is_private and module in MODULES and module not in NOT_COPIED:
        return fix or "use the module's public names"
    return None if name in names else _WITHHELD.get(f"{module}.{name}", fix)


def partial_modules() -> dict[str, frozenset[str]]:
    """The modules of which programs get only some names, with those names."""
    return {module: names for module, (names, _) in _ONLY.items()}


def unavailable(name: str) -> str:
    return f"{name} is not available to a program"


def not_replayable(name: str) -> str:
    return f"{name} would give another value when a durable run is replayed"


def stored_module_name(values: Mapping[str, Any]) -> str:
    """The name under which a module with these globals is stored. A script's is its file's."""
    if spec := values.get("__spec__"):
        return str(spec.name)
    file = os.path.basename(values.get("__file__") or "program")
    return os.path.splitext(file)[0].replace(".", "_")
