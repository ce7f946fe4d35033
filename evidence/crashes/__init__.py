"""The crash gate: real processes on a real store, killed, and judged by what they did outside."""
