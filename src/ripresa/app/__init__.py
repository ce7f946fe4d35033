"""The host's side of an application: what it offers to programs, and its `ripresa.toml`.

`app` has the class that users decorate their code with, and `registry` holds what they register.
`config` reads the project's file, `loading` imports the app that the file names, and `wiring` adds
repos, roles, knowledge sources and MCP servers, whether they come from code or from the file.
"""

from ripresa.app.app import App
from ripresa.protocol.names import capability_name, workflow_name

__all__ = ["App", "capability_name", "workflow_name"]
