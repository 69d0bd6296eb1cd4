"""`perdure history-export`."""

import os
import sys
import tempfile
from pathlib import Path

import msgspec

from perdure.api.errors import InvalidArgument
from perdure.cli.options import Flag, Repeated
from perdure.cli.targets import HERE, Target
from perdure.operator import routes


def history_export(
    id: str,
    /,
    *,
    run_id: str = "",
    output: Path | None = None,
    pretty: Flag = False,
    redact_fields: Repeated = (),
    redact_payloads: Flag = False,
    target: Target = HERE,
) -> None:
    """Export a run's history as JSON that either SDK can replay.

    Parameters
    ----------
    id
        The workflow's ID.
    run_id
        One run of the workflow, instead of its current one.
    output
        A file to create, instead of printing.
    pretty
        Indent the JSON.
    redact_fields
        Hide the fields with these names, as in password,card_number, and their values elsewhere.
    redact_payloads
        Hide every input, result and error message. Such an export seldom replays.
    """
    if output and output.exists():  # It may be another run's only record, or the database.
        raise InvalidArgument(f"{output} exists already, and an export replaces no file")
    export = target.ask(
        routes.export_history,
        workflow_id=id,
        run_id=run_id,
        redact_fields=",".join(redact_fields),
        redact_payloads=redact_payloads,
    )
    data = msgspec.json.format(msgspec.json.encode(export), indent=2 if pretty else -1) + b"\n"
    if export.redaction.policy == "fields" and not export.redaction.redacted_count:
        print("perdure: no field has any of those names, so nothing was hidden", file=sys.stderr)
    if output is None:
        sys.stdout.buffer.write(data)
        return
    try:
        _save(data, output)
    except OSError as error:
        raise InvalidArgument(f"cannot write {output}: {error.strerror}") from None
    if target.json:
        facts = msgspec.structs.asdict(export) | {"output": str(output)}
        del facts["events"]
        print(msgspec.json.encode(facts).decode())
    else:
        print(f"Wrote {export.event_count} events of run {export.run_id} to {output}.")


def _save(data: bytes, path: Path) -> None:
    """Whole or not at all, and for its owner's eyes only."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as draft:
        try:
            draft.write(data)
            draft.flush()
            os.fsync(draft.fileno())
            Path(draft.name).replace(path)
        finally:
            Path(draft.name).unlink(missing_ok=True)
