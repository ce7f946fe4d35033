from ripresa.cli import exits, filters
from ripresa.cli.inputs import labels_of, past_moment
from ripresa.cli.invocation import Invocation
from ripresa.cli.views import triage


def problems(
    invocation: Invocation,
    workflow: filters.Workflow = None,
    since: filters.Since = None,
    label: filters.Labels = None,
) -> int:
    """Count failed, halted and stuck runs, by workflow and cause."""
    earliest, labels = past_moment(since, "--since"), labels_of(label)
    invocation.require_store("there are no runs")
    with invocation.client() as client:
        found = client.problems(workflow=workflow, since=earliest, labels=labels)
    invocation.print(found, triage.problems(found))
    return exits.DONE
