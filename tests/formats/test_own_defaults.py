"""A run that an earlier version began keeps the default of its second parameter."""

import pytest
from formats import dumps
from formats.own_defaults import PROGRAMS

from ripresa import Runtime, source_from_text


@pytest.mark.parametrize("name", dumps.named("defaults"))
def test_it_does_so_on_replay_and_in_its_next_generation(name, language, tmp_path):
    dumps.load_sqlite(tmp_path / "state.db", dumps.read(name))
    with Runtime(store=tmp_path / "state.db", grace=0) as rt:
        program = source_from_text(PROGRAMS[language], language)
        run = rt.start(program, {"customer": 1}, id=language)
        run.signal("go", "again")
        run.signal("go")
        assert run.result() == "go"
        assert run.info().generation == 1
