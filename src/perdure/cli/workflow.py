"""`perdure workflow`."""

import re
import sys
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from cyclopts import App, Parameter

from perdure.api.errors import DeadlineExceeded, FailedPrecondition, InvalidArgument
from perdure.cli.options import WHOLE, Flag
from perdure.cli.printing import print_json
from perdure.cli.run_views import print_diagnosis, print_run, print_runs
from perdure.cli.targets import HERE, Target
from perdure.core import literals
from perdure.core.limits import PAGE_RUNS
from perdure.core.time import LONGEST, SECOND
from perdure.operator import routes
from perdure.operator.reports.commands import Outcome
from perdure.operator.reports.runs import RunList, View

app = App(name="workflow", help="Start, inspect and steer workflows.")

RunId = Annotated[str, Parameter(help="One run of the workflow, instead of its current one.")]
Reason = Annotated[str, Parameter(help="Why, for the record.")]
Value = Annotated[
    str, Parameter(help="One JSON value for each argument, or @FILE, or @- for standard input.")
]


@app.command
def start(
    type: str,
    /,
    *arguments: Value,
    queue: str,
    id: str = "",
    reuse_id: Flag = False,
    timeout: str = "",
    delay: str = "",
    target: Target = HERE,
) -> None:
    """Start a workflow.

    Parameters
    ----------
    type
        The workflow's name.
    queue
        The task queue that its workers poll.
    id
        The workflow's ID. The default is a new one.
    reuse_id
        Start it even if a closed workflow has had this ID.
    timeout
        End it if it has not closed after this long, as in 90s or 1h30m.
    delay
        Wait this long before its first step.
    """
    started = target.ask(
        routes.start_run,
        workflow_type=type,
        task_queue=queue,
        workflow_id=id,
        input=_values(arguments),
        duplicate_policy="reuse-closed" if reuse_id else "fail",
        execution_timeout_seconds=_seconds("--timeout", timeout),
        start_delay_seconds=_seconds("--delay", delay),
    )
    _tell(target, started, "Started")


@app.command(name="list")
def list_(
    *,
    running: Flag = False,
    failed: Flag = False,
    stuck: Flag = False,
    archived: Flag = False,
    query: str = "",
    type: str = "",
    limit: Annotated[int, WHOLE] = 50,
    target: Target = HERE,
) -> None:
    """List runs, newest first, leaving out those that are archived.

    Parameters
    ----------
    running
        Only open runs.
    failed
        Only runs that failed or timed out.
    stuck
        Only runs that are failing or unserved now, each with the reason.
    archived
        Only archived runs.
    query
        A filter, as in "TaskQueue = 'orders' ORDER BY CloseTime DESC".
    type
        Only runs of this workflow.
    limit
        The most runs to show.
    """
    asked: dict[View, bool] = {
        "running": running,
        "failed": failed,
        "stuck": stuck,
        "archived": archived,
    }
    view, *others = [name for name, given in asked.items() if given] or ["active"]
    if others:
        raise InvalidArgument(f"give --{view} or --{others[0]}, not both")
    if limit < 1:
        raise InvalidArgument("--limit must be 1 or more")

    found = RunList([], None)
    with target.open() as ask:
        while len(found.workflows) < limit:
            page = ask(
                routes.list_runs,
                view=view,
                query=query,
                workflow_type=type,
                page_size=min(limit - len(found.workflows), PAGE_RUNS),
                next_page_token=found.next_page_token,
            )
            found = RunList(found.workflows + page.workflows, page.next_page_token)
            if not found.next_page_token:
                break
    print_json(found) if target.json else print_runs(found, is_of_stuck=stuck)


@app.command
def show(id: str, /, *, run_id: RunId = "", target: Target = HERE) -> None:
    """Show a run: its input and outcome, and its latest steps."""
    if target.json:
        print_json(target.ask(routes.describe_run, workflow_id=id, run_id=run_id))
        return
    with target.open() as ask:
        run = ask(routes.describe_run, workflow_id=id, run_id=run_id)
        timeline = ask(routes.read_timeline, workflow_id=id, run_id=run.run_id)
    print_run(run, timeline)


@app.command
def why(id: str, /, *, run_id: RunId = "", target: Target = HERE) -> None:
    """Say what a run is waiting for, and what to do next. Exits with 3 if it is stuck."""
    found = target.ask(routes.explain_run, workflow_id=id, run_id=run_id)
    print_json(found) if target.json else print_diagnosis(found)
    if found.why.stuck:
        sys.exit(3)


@app.command
def signal(
    id: str, name: str, /, *arguments: Value, run_id: RunId = "", target: Target = HERE
) -> None:
    """Send a signal."""
    done = target.ask(
        routes.signal_run, workflow_id=id, name=name, input=_values(arguments), run_id=run_id
    )
    _tell(target, done, "Signalled")


@app.command
def query(
    id: str,
    name: str,
    /,
    *arguments: Value,
    run_id: RunId = "",
    timeout: Annotated[str, Parameter(help="How long to wait for a worker.")] = "10s",
    target: Target = HERE,
) -> None:
    """Ask a run a question, and print its answer as JSON."""
    answer = target.ask(
        routes.query_run,
        workflow_id=id,
        name=name,
        input=_values(arguments),
        run_id=run_id,
        wait_timeout_seconds=_seconds("--timeout", timeout, most=60),
    )
    print_json(answer if target.json else answer.result)


@app.command
def update(
    id: str,
    name: str,
    /,
    *arguments: Value,
    run_id: RunId = "",
    update_id: Annotated[str, Parameter(help="An update with this ID runs only once.")] = "",
    timeout: Annotated[str, Parameter(help="How long to wait for its result.")] = "20s",
    target: Target = HERE,
) -> None:
    """Run an update, and print its result as JSON."""
    done = target.ask(
        routes.update_run,
        workflow_id=id,
        name=name,
        input=_values(arguments),
        run_id=run_id,
        request_id=update_id,
        wait_timeout_seconds=_seconds("--timeout", timeout, most=20),
    )
    if target.json or done.update_status == "completed":
        print_json(done if target.json else done.result)
    if done.update_status == "failed":
        raise FailedPrecondition(f"update {name!r} failed: {done.failure_message!r}")
    if done.update_status != "completed":
        raise DeadlineExceeded(
            f"update {name!r} is {done.update_status} and may yet complete:"
            f" wait for it again with --update-id {done.update_id}"
        )


@app.command
def cancel(id: str, /, *, run_id: RunId = "", reason: Reason = "", target: Target = HERE) -> None:
    """Ask a run to stop. Its code may clean up first."""
    done = target.ask(routes.cancel_run, workflow_id=id, run_id=run_id, reason=reason)
    _tell(target, done, "Asked to cancel")


@app.command
def terminate(
    id: str, /, *, run_id: RunId = "", reason: Reason = "", target: Target = HERE
) -> None:
    """End a run now. None of its code runs again."""
    done = target.ask(routes.terminate_run, workflow_id=id, run_id=run_id, reason=reason)
    _tell(target, done, "Terminated")


@app.command
def reset(
    id: str,
    /,
    *,
    to: Annotated[
        Literal["first", "last"] | int,
        WHOLE,
        Parameter(help="first, last, or the ID of the event that ended a workflow task."),
    ],
    run_id: RunId = "",
    reason: Reason = "",
    target: Target = HERE,
) -> None:
    """Go on from an earlier step in a new run, which does again what came after that step."""
    done = target.ask(routes.reset_run, workflow_id=id, to=to, run_id=run_id, reason=reason)
    _tell(target, done, "Reset")


@app.command
def repair(id: str, /, *, run_id: RunId = "", reason: Reason = "", target: Target = HERE) -> None:
    """Give an open run back a task or a timer that it has lost. A sound run is left as it is."""
    done = target.ask(routes.repair_workflow, workflow_id=id, run_id=run_id, reason=reason)
    if target.json:
        print_json(done)
    elif done.restored:
        print(f"Repaired {id!r}, by restoring: {', '.join(done.restored)}.")
    else:
        print(f"{id!r} needs no repair. `perdure workflow why` tells what it waits for.")


@app.command
def archive(id: str, /, *, run_id: RunId = "", reason: Reason = "", target: Target = HERE) -> None:
    """Take a closed run out of the lists. It can still be read."""
    done = target.ask(routes.archive_run, workflow_id=id, run_id=run_id, reason=reason)
    _tell(target, done, "Archived" if done.outcome == "archived" else "Had already archived")


def _tell(target: Target, done: Outcome, verb: str) -> None:
    print_json(done) if target.json else print(f"{verb} {done.workflow_id!r}, run {done.run_id}.")


def _values(arguments: tuple[str, ...]) -> list[Any]:
    values = []
    for number, text in enumerate(arguments, 1):
        try:
            if text.startswith("@"):
                data = sys.stdin.buffer.read() if text == "@-" else Path(text[1:]).read_bytes()
                text = literals.json_text(data)
            values.append(msgspec.json.Decoder(float_hook=literals.exact_number).decode(text))
        except OSError as error:
            raise InvalidArgument(f"cannot read {text[1:]!r}: {error.strerror}") from None
        except (ValueError, RecursionError) as error:
            is_bare_text = re.fullmatch(r"[\w .:/@+-]{1,100}", text)
            hint = f"""; text needs JSON's quotes, as in '"{text}"'""" if is_bare_text else ""
            raise InvalidArgument(
                f"argument {number}, {literals.excerpt(text)!r}, is not JSON{hint or f': {error}'}"
            ) from None
    return values


def _seconds(option: str, text: str, most: int | None = None) -> float:
    if not text:
        return 0
    try:
        seconds = literals.length(text) / SECOND
    except ValueError:
        seconds = 0
    if not seconds:
        raise InvalidArgument(f"{option} {text!r} is not a duration such as 90s or 1h30m")
    if seconds > (most := most or LONGEST // SECOND):
        raise InvalidArgument(f"{option} is at most {most} s")
    return seconds
