"""A task is read from the database by `share`, and leased by `target`. The two must agree."""

import random

from perdure.core.records import Queue, QueueKind
from perdure.core.routing import NO_PIN, RAMP_PIN, Build, Deployment, Routing, bucket_of

KINDS = (QueueKind.WORKFLOW, QueueKind.ACTIVITY)
VERSIONS = ["", "a:1", "a:2", "b:1", "b:2", "deleted:1"]


def any_deployment(chance, name):
    builds = {id: Build(1, [(k, "q") for k in KINDS if chance.random() < 0.7]) for id in "12"}
    return Deployment(
        *(1, name, 1, 1),
        builds=builds,
        current=chance.choice(["", *builds]),
        ramping=chance.choice(["", *builds]),
        percentage=chance.choice([0, 0.5, 50, 100]),
        current_changed_at=chance.randrange(9),
        percentage_changed_at=chance.randrange(9),
    )


def test_each_task_is_in_the_share_of_its_target_and_of_no_other_version():
    chance = random.Random(4)
    for _ in range(300):
        routing = Routing([any_deployment(chance, name) for name in "ab"[: chance.randrange(3)]])
        queue, workflow_id = Queue(1, chance.choice(KINDS), "q"), str(chance.random())
        for pin in (NO_PIN, RAMP_PIN, *VERSIONS[1:]):
            takers = [v for v in VERSIONS if bucket_of(workflow_id) in routing.share(queue, pin, v)]

            assert takers == [routing.target(queue, pin, workflow_id)]
            if queue.kind is QueueKind.WORKFLOW and pin in VERSIONS[1:]:
                assert takers == [pin]
