"""Spans, metrics and log lines, all read off the records that turns commit.

Replay writes no record twice, so nothing here is repeated by it.

switch     whether anything is wanted; the only module that a runtime always imports
story      from a run's records to the things that began and ended
observer   passes those on to metrics, spans and the log
"""
