"""The outbox. A letter commits with the step that wrote it, and stays until it is answered."""

from collections import defaultdict
from typing import get_args

from perdure.core.records import AnyLetter
from perdure.core.time import SECOND
from perdure.core.workflow import Workflow

# How long a letter waits if the process that should have delivered it died.
REDELIVERY_DELAY = 5 * SECOND
KINDS: tuple[type[AnyLetter], ...] = get_args(AnyLetter.__value__)

# Letters by the workflow ID that they go to.
type Mail = dict[str, list[AnyLetter]]


def post(workflow: Workflow, letter: AnyLetter) -> None:
    workflow.add(letter)
    send(workflow, letter)


def send(workflow: Workflow, letter: AnyLetter) -> None:
    letter.due_at = workflow.now + REDELIVERY_DELAY
    workflow.touch(letter)
    workflow.changes.mail.add(letter.target)


def addressed_to(workflow: Workflow, targets: set[str]) -> Mail:
    """Every unanswered letter to each target, oldest first, so that none overtakes another."""
    outbox = [
        letter
        for kind in KINDS
        for letter in workflow.all(kind).values()
        if letter.target in targets
    ]
    mail = defaultdict(list)
    for letter in sorted(outbox, key=lambda letter: letter.id):
        mail[letter.target].append(letter)
    return mail
