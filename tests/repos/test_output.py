"""A command's output is redacted as a stream, and streamed within bounds."""

import subprocess

from hypothesis import given
from hypothesis import strategies as st

from ripresa.repos import commands, output
from ripresa.repos.output import Redactor
from ripresa.repos.sandbox import Sandbox

KEY = "sk-not-a\nreal-kéy"


@given(st.lists(st.text("ab", min_size=1, max_size=5), max_size=3), st.lists(st.text("abc")))
def test_it_makes_no_difference_where_a_stream_is_cut(secrets, pieces):
    redactor = Redactor(secrets)
    streamed = b"".join(redactor.feed(piece.encode()) for piece in pieces)
    streamed += redactor.feed(b"", final=True)
    assert streamed == Redactor(secrets).feed("".join(pieces).encode(), final=True)
    assert not any(each.encode() in streamed for each in secrets)


def test_only_what_may_begin_a_secret_is_held_back():
    redactor = Redactor([KEY])
    assert redactor.feed(b"ask sk-no") == b"ask "
    assert redactor.feed(b"w") == b"sk-now"


def test_a_worker_that_was_held_up_still_reads_the_last_output(monkeypatch):
    monkeypatch.setattr(output, "_DRAIN_SECONDS", 0)
    with subprocess.Popen(["echo", "last"], stdout=subprocess.PIPE) as process:
        capture = output.Capture(process, 100, [], None)
        process.wait()
        capture.drain()
    assert capture.excerpts[0].data() == b"last\n"


def test_a_flood_is_bounded_and_no_cut_leaves_part_of_a_secret(tmp_path, monkeypatch):
    monkeypatch.setenv("KEY", KEY)
    monkeypatch.setattr(output, "_CHUNK_SECONDS", 0)
    monkeypatch.setattr(output, "MAX_PROGRESS_BYTES", 30_000)
    command, chunks = ["sh", "-c", 'yes "$KEY" | head -n 200000'], []
    sandbox = Sandbox(enabled=False, env=["KEY"])
    outcome = commands.run(command, tmp_path, sandbox, timeout=120, progress=chunks.append)
    streamed = "".join(chunk["text"] for chunk in chunks)
    assert outcome.is_shortened and streamed.endswith("[the rest is not streamed]\n")
    assert len(streamed) < 40_000 and max(len(chunk["text"]) for chunk in chunks) < 8_300
    assert not {"k", "-", "é"} & set(streamed + outcome.output)
