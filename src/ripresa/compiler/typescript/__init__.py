"""Turns a TypeScript file into JavaScript, which the JavaScript front end then compiles.

No type is checked. `grammar` parses, `erasure` gives the edits that blank the types, and `enums`,
`classes` and `modules` give those for the rest. Each line keeps its number, and the file's `Origin`
leads each position back to the author's text. Start at `syntax.py`.
"""
