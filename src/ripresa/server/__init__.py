"""The HTTP API, the console and the MCP server: thin layers over the Python API."""
