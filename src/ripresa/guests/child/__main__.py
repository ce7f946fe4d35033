"""Start a fork server. Arguments: the host's pid, the engine's module, and the host's path."""

import os
import sys
from types import ModuleType

host_pid, engine_module, *host_path = sys.argv[1:]
sys.path += [folder for folder in host_path if folder not in sys.path]
os.environ.pop("LC_CTYPE", None)  # Python sets it when it starts without a locale

# The very package that the host runs, wherever it is, and without the imports of its public API.
sys.modules["ripresa"] = package = ModuleType("ripresa")
package.__path__ = [os.path.dirname(os.path.dirname(os.path.dirname(__file__)))]

from ripresa.guests.child.server import Server  # noqa: E402

Server(int(host_pid), engine_module).serve()
