import shutil
import subprocess
import sys
from pathlib import Path

DEMO = Path(__file__).parents[2] / "examples" / "demo"


def demo(folder, *programs):
    command = [sys.executable, folder / "demo.py", *programs]
    return subprocess.run(command, capture_output=True, encoding="utf-8")


def test_the_demo_passes_in_both_languages():
    done = demo(DEMO)
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count("✓ none of the 5 finished steps ran again") == 2


def test_the_demo_fails_if_an_effect_repeats(tmp_path):
    copy = shutil.copytree(DEMO, tmp_path / "demo")
    program = copy / "refunds.py"
    again = '    ctx.call("orders.get", {"order_id": "A-101"})\n    return'
    program.write_text(program.read_text().replace("    return", again))
    done = demo(copy, "refunds.py")
    assert done.returncode == 1 and "✗ not so: none of the 5" in done.stdout
