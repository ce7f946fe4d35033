"""The globals of JavaScript programs, on which the compiler and the guest must agree."""

_ERROR_CLASSES = (
    "OperationError",
    "StepError",
    "TimeoutError",
    "Rejected",
    "OutcomeUnknown",
    "Cancelled",
)
# The part of the guest's prelude that provides each of these. It is loaded at first use.
LAZY_GLOBALS = {
    **dict.fromkeys(("URL", "URLSearchParams"), "url"),
    **dict.fromkeys(("TextEncoder", "TextDecoder"), "encoding"),
    **dict.fromkeys(_ERROR_CLASSES, "failures"),
}

COMMON_JS_NAMES = ("module", "exports", "require")  # Only a CommonJS file has these.

WRITE_THE_CODE = "write the code in the program's source"
USE_A_CAPABILITY = "do that in a capability, and use ctx.call"
IMPORT_A_FILE = 'import a sibling file at the top, as in: import { f } from "./util.js"'
_COLLECTED = "hold the object in a variable or a Map"

# What to write in place of each global that other hosts have.
ABSENT_GLOBALS = {
    **dict.fromkeys(("setTimeout", "setInterval", "setImmediate"), "use ctx.sleep"),
    **dict.fromkeys(("clearTimeout", "clearInterval"), "use ctx.race with ctx.sleep"),
    **dict.fromkeys(("AbortController", "AbortSignal"), "use ctx.race, or a call's timeout"),
    **dict.fromkeys(
        ("fetch", "XMLHttpRequest", "WebSocket", "Worker", "Deno", "Bun"), USE_A_CAPABILITY
    ),
    **dict.fromkeys(("Headers", "Request", "Response", "FormData", "Blob"), USE_A_CAPABILITY),
    **dict.fromkeys(("document", "localStorage", "navigator", "WebAssembly"), USE_A_CAPABILITY),
    "Buffer": "use a Uint8Array, with TextEncoder, TextDecoder, toBase64 or Uint8Array.fromBase64",
    **dict.fromkeys(("process", "__dirname", "__filename"), "pass what you need in ctx.params"),
    **dict.fromkeys(("window", "global", "self"), "use globalThis"),
    **dict.fromkeys(("module", "exports"), "use export"),
    **dict.fromkeys(("WeakRef", "FinalizationRegistry"), _COLLECTED),
    "require": IMPORT_A_FILE,
    "crypto": "use ctx.uuid() or ctx.random(), or a capability",
    "Intl": "use localeCompare, toFixed, padStart or toISOString, or a capability",
}
