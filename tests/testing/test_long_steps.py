"""The kit's clock with heartbeat timeouts, chosen pauses and deadlines."""

import pytest

from ripresa import App, RetryAfter, StepContext, source_from_text

PROGRAM = source_from_text('def run(ctx):\n    return ctx.call("render")\n', "python")


@pytest.fixture
def ripresa_app():
    app = App()

    @app.capability(heartbeat_timeout="1m", retry={"deadline": "1d", "max_backoff": "1h"})
    def render(step: StepContext) -> int:
        if step.last_progress is None:
            step.heartbeat(40)
            raise RetryAfter("2h")
        return step.last_progress

    return app


def test_a_real_step_resumes_after_its_pause(ripresa_kit):
    ripresa_kit.real("render")
    outcome = ripresa_kit.run(PROGRAM)
    assert (outcome.result, outcome.elapsed) == (40, 7200)


def test_a_slow_fake_has_a_heartbeat_and_survives_crashes(ripresa_kit):
    ripresa_kit.fake("render", RetryAfter(60), 1, takes="3h")
    outcome = ripresa_kit.crash_test(PROGRAM).outcome
    assert (outcome.result, outcome.elapsed) == (1, 6 * 3600 + 60)


def test_the_deadline_passes_on_the_clock_of_the_kit(ripresa_kit):
    ripresa_kit.fake("render", 1, takes="2d")
    outcome = ripresa_kit.run(PROGRAM)
    assert (outcome.error.type, outcome.elapsed) == ("TimeoutError", 86_400)
