"""What a loop prints or reports does not pile up in the guest."""

import json

from ripresa.compiler import compile_source, source_from_text
from ripresa.guests.javascript.engine import Engine
from ripresa.protocol.hostapi import Begin, Note
from ripresa.protocol.limits import Limits


def notes_of(body, **limits):
    text = f"export async function run(ctx) {{ {body} }}"
    code = compile_source(source_from_text(text, "javascript")).code
    execution = Engine(code, Limits(**limits), lambda: None).open()
    commands = execution.feed(Begin("r", "{}", "seed", 0.0, False))
    return [each for each in commands if isinstance(each, Note)]


def test_even_empty_lines_use_up_the_room_for_the_log():
    assert len(notes_of("for (let i = 0; i < 1000; i++) console.log('');", log_bytes=320)) == 10


def test_of_very_many_statuses_and_phases_the_latest_get_through():
    loop = "for (let i = 0; i < 500; i++) { ctx.set_status([i, long]); ctx.phase(`${i}`); }"
    for ending in ("return 1;", "await ctx.sleep(1);"):
        notes = notes_of(f"const long = 'x'.repeat(10000); {loop} {ending}")
        latest = {note.op: json.loads(note.text) for note in notes}
        assert (latest["set_status"][0], latest["phase"]) == (499, 499)
        assert len(notes) < 300
