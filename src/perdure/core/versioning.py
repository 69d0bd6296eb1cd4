"""A run's place among worker versions: what pins it, and what it hands on to other runs.

The worker that completes a workflow task says whether the run is to stay on its version or to
follow the queue's. An override, set by a client, outranks that. Together they give `Run.pin`.
"""

from msgspec.structs import replace
from temporalio.api.command.v1 import ContinueAsNewWorkflowExecutionCommandAttributes
from temporalio.api.common.v1 import SearchAttributes
from temporalio.api.history.v1 import (
    WorkflowExecutionStartedEventAttributes,
    WorkflowTaskCompletedEventAttributes,
)
from temporalio.api.workflow.v1 import VersioningOverride, WorkflowExecutionInfo
from temporalio.api.workflowservice.v1 import RespondWorkflowTaskCompletedRequest

from perdure.api import enums
from perdure.api.errors import FailedPrecondition, InvalidArgument
from perdure.core import attributes, fields, versions
from perdure.core.attributes import Type
from perdure.core.records import (
    NO_VERSIONING,
    Activity,
    Override,
    Query,
    Queue,
    QueueKind,
    Run,
    Task,
    Versioning,
    WorkflowTask,
)
from perdure.core.routing import NO_PIN, RAMP_PIN, parts_of
from perdure.core.workflow import Workflow

PINNED = enums.VERSIONING_BEHAVIOR_PINNED
AUTO_UPGRADE = enums.VERSIONING_BEHAVIOR_AUTO_UPGRADE
USE_RAMPING = enums.CONTINUE_AS_NEW_VERSIONING_BEHAVIOR_USE_RAMPING_VERSION
REMEMBERED_VERSIONS = 20
BEHAVIOR_NAMES: dict[int, str] = {PINNED: "Pinned", AUTO_UPGRADE: "AutoUpgrade"}
BEHAVIOR_ATTRIBUTE = "TemporalWorkflowVersioningBehavior"
VERSION_ATTRIBUTE = "TemporalWorkerDeploymentVersion"

Started = WorkflowExecutionStartedEventAttributes


def behavior_of(run: Run) -> int:
    override = run.versioning.override
    return override.behavior if override else run.versioning.behavior


def version_of(run: Run) -> str:
    override = run.versioning.override
    return (override and override.version) or run.versioning.version


def pin_of(workflow: Workflow, task: Task) -> str:
    return task.pin if type(task) is Query else workflow.run.pin


# Overrides


def read_override(message: VersioningOverride, run: Run | None = None) -> Override | None:
    """Check an override. One that pins without naming a version keeps `run` where it is pinned."""
    kind = message.WhichOneof("override")
    if kind == "one_time":
        version = versions.read(message.one_time.target_deployment_version)
        return Override(PINNED, version, once=True)
    if kind == "pinned":
        if message.pinned.HasField("version") or run is None:
            return Override(PINNED, versions.read(message.pinned.version))
        if behavior_of(run) != PINNED:
            raise FailedPrecondition("the run is not pinned, so the override must name a version")
        return Override(PINNED, version_of(run))
    if message.auto_upgrade or message.behavior == AUTO_UPGRADE:
        return Override(AUTO_UPGRADE)
    if message.behavior == PINNED:
        return Override(PINNED, versions.read_legacy(message.pinned_version))
    if message.behavior or message.pinned_version or message.HasField("deployment"):
        raise InvalidArgument("versioning_override is neither pinned nor auto-upgrade")
    return None


def put_override(message: VersioningOverride, override: Override | None) -> None:
    if override is None:
        return
    if override.once:
        versions.put(message.one_time.target_deployment_version, override.version)
    elif override.behavior == PINNED:
        message.pinned.behavior = VersioningOverride.PINNED_OVERRIDE_BEHAVIOR_PINNED
        versions.put(message.pinned.version, override.version)
    else:
        message.auto_upgrade = True


def set_override(workflow: Workflow, override: Override | None) -> None:
    _change(workflow, replace(workflow.run.versioning, override=override))


# Workflow tasks


def check_report(request: RespondWorkflowTaskCompletedRequest, version: str) -> None:
    fields.check_enum(request, "versioning_behavior")
    if not version:
        raise InvalidArgument("versioning_behavior needs the deployment_options of a version")


def record_report(
    workflow: Workflow, completed: WorkflowTaskCompletedEventAttributes, behavior: int, version: str
) -> None:
    """Take over what the worker that completed a task says of the run."""
    if behavior:
        completed.versioning_behavior = enums.VersioningBehavior.ValueType(behavior)
        completed.worker_deployment_name = parts_of(version)[0]
        versions.put(completed.deployment_version, version)
    _change(workflow, after_task(workflow.run.versioning, completed))


def after_task(before: Versioning, completed: WorkflowTaskCompletedEventAttributes) -> Versioning:
    version, override, used = "", before.override, before.used
    if completed.versioning_behavior:
        version = versions.read(completed.deployment_version)
        if version not in used:
            used = (*used, version)[-REMEMBERED_VERSIONS:]
    if override and override.once and override.version == version:
        override = None
    return Versioning(
        completed.versioning_behavior, version, override, used, before.told, before.declined
    )


def target_has_changed(workflow: Workflow) -> bool:
    """Whether to tell a pinned run that a new run of it would begin on another version."""
    run = workflow.run
    state = run.versioning
    if state.override or state.behavior != PINNED:
        return False
    target = workflow.environment.routing().target(_queue(workflow, run.queue), NO_PIN, workflow.id)
    if target == state.declined:
        return False
    told = None if target == state.version else target
    _change(workflow, replace(state, told=told, declined=None))
    return told is not None


# Beginning a run


def begin(run: Run, started: Started) -> None:
    state = NO_VERSIONING
    if started.HasField("inherited_pinned_version"):
        state = Versioning(PINNED, versions.read(started.inherited_pinned_version))
        if started.HasField("declined_target_version_upgrade"):
            declined = started.declined_target_version_upgrade
            named = declined.HasField("deployment_version")
            state = replace(
                state, declined=versions.read(declined.deployment_version) if named else ""
            )
    elif started.HasField("inherited_auto_upgrade_info"):
        source = started.inherited_auto_upgrade_info
        state = Versioning(
            AUTO_UPGRADE,
            versions.read(source.source_deployment_version),
            initial=source.continue_as_new_initial_versioning_behavior,
        )
    if started.HasField("versioning_override"):
        state = replace(state, override=read_override(started.versioning_override))
    if state is not NO_VERSIONING:
        assign(run, state)


def hand_to_child(workflow: Workflow, started: Started) -> None:
    """A child stays with its parent's version, if that version serves the child's queue."""
    if not started.HasField("versioning_override"):
        _hand_on(workflow, started, upgrade=0)


def hand_to_continuation(
    workflow: Workflow, started: Started, asked: ContinueAsNewWorkflowExecutionCommandAttributes
) -> None:
    _hand_on(workflow, started, asked.initial_versioning_behavior)
    state = workflow.run.versioning
    declined = state.declined if state.told is None else state.told
    if declined is not None and started.HasField("inherited_pinned_version"):
        # Or else code that continues as new when told, but stays pinned, would do so for ever.
        started.declined_target_version_upgrade.SetInParent()
        versions.put(started.declined_target_version_upgrade.deployment_version, declined)


def hand_to_repeat(workflow: Workflow, started: Started, *, retry: bool) -> None:
    """Bring a copy of the run's own first event up to date, for a retry or a cron tick.

    Each begins afresh on the queue's current version, except the retry of a run that had
    inherited its version.
    """
    run = workflow.run
    override = run.versioning.override
    started.ClearField("versioning_override")
    put_override(started.versioning_override, None if override and override.once else override)
    if not retry or behavior_of(run) != AUTO_UPGRADE:
        started.ClearField("inherited_auto_upgrade_info")
    if not retry or behavior_of(run) != PINNED:
        started.ClearField("inherited_pinned_version")
        started.ClearField("declined_target_version_upgrade")
    elif started.HasField("inherited_pinned_version"):
        versions.put(started.inherited_pinned_version, version_of(run))


def _hand_on(workflow: Workflow, started: Started, upgrade: int) -> None:
    run = workflow.run
    version, queue = version_of(run), started.task_queue.name
    if not version:
        return
    route = workflow.environment.routing().route(_queue(workflow, queue))
    if queue != run.queue and version not in route.members:
        return
    override = run.versioning.override
    if override and override.behavior == PINNED and not override.once:
        put_override(started.versioning_override, override)
    if behavior_of(run) == PINNED and not upgrade:
        versions.put(started.inherited_pinned_version, version)
    else:
        source = started.inherited_auto_upgrade_info
        versions.put(source.source_deployment_version, version)
        source.continue_as_new_initial_versioning_behavior = (
            enums.ContinueAsNewVersioningBehavior.ValueType(upgrade)
        )


# The state itself


def assign(run: Run, state: Versioning) -> None:
    """Give a run this state, and the pin and search attributes that follow from it."""
    if state == run.versioning:
        return
    run.versioning = NO_VERSIONING if state == NO_VERSIONING else state
    _make_searchable(run)
    if behavior_of(run) == PINNED:
        run.pin = version_of(run)
    else:
        run.pin = RAMP_PIN if state.initial == USE_RAMPING and not state.override else NO_PIN


def describe(run: Run, info: WorkflowExecutionInfo) -> None:
    state = run.versioning
    described = info.versioning_info
    described.behavior = enums.VersioningBehavior.ValueType(state.behavior)
    described.continue_as_new_initial_versioning_behavior = (
        enums.ContinueAsNewVersioningBehavior.ValueType(state.initial)
    )
    if state.version:
        described.version = versions.legacy(state.version)
        versions.put(described.deployment_version, state.version)
    put_override(described.versioning_override, state.override)
    info.worker_deployment_name = parts_of(version_of(run))[0]


def _make_searchable(run: Run) -> None:
    version = version_of(run)
    stored = SearchAttributes.FromString(run.details.search_attributes)
    for name, kind, value in (
        (BEHAVIOR_ATTRIBUTE, Type.Keyword, BEHAVIOR_NAMES.get(behavior_of(run))),
        (VERSION_ATTRIBUTE, Type.Keyword, version),
        ("TemporalWorkerDeployment", Type.Keyword, parts_of(version)[0]),
        ("TemporalUsedWorkerDeploymentVersions", Type.KeywordList, list(run.versioning.used)),
    ):
        if value:
            stored.indexed_fields[name].CopyFrom(attributes.encode(kind, value))
        elif name in stored.indexed_fields:
            del stored.indexed_fields[name]
    run.details = replace(run.details, search_attributes=stored.SerializeToString())


def _change(workflow: Workflow, state: Versioning) -> None:
    run = workflow.run
    if state == run.versioning:
        return
    old_pin = run.pin
    assign(run, state)
    workflow.touch_run()
    workflow.changes.details.add(run.run_id)
    if run.pin == old_pin:
        return
    for task in workflow.items.values():
        if type(task) is Query and task.run_id == run.run_id:
            task.pin = run.pin
        if isinstance(task, WorkflowTask | Activity | Query) and task.ready_at:
            workflow.ready.append(task)  # It keeps its age, but waits for other workers.
            workflow.touch(task)


def _queue(workflow: Workflow, name: str) -> Queue:
    return Queue(workflow.namespace.id, QueueKind.WORKFLOW, name)
