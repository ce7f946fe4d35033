"""`ripresa mcp`: an agent writes programs, and runs them with what the operator has exposed.

requests   the tools, as the shapes of their arguments
tools      what each tool does
exposure   what is exposed, and how to write a program for it
replies    runs and diagnostics, shortened to what an agent can read
transport  all of that over the official SDK
"""
