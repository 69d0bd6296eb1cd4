"""Worker deployments and their versions, and the options by which one run is moved among them."""

from collections.abc import Callable
from functools import partial

from temporalio.api.workflowservice import v1 as api

from perdure.api.errors import InvalidArgument
from perdure.core import deployment_views as views
from perdure.core import deployments as rules
from perdure.core import fields, run_options, versions
from perdure.core.records import Namespace, Queue
from perdure.core.routing import UNVERSIONED, Deployment, parts_of, version_of
from perdure.engine import deployments, queue_stats
from perdure.engine.calls.registry import serves, workflow_id_of
from perdure.engine.node import Caller, Node

PAGE = 100


@serves
async def create_worker_deployment(
    node: Node, request: api.CreateWorkerDeploymentRequest, caller: Caller
) -> api.CreateWorkerDeploymentResponse:
    namespace = await node.namespaces.named(request.namespace)
    name = versions.check_deployment_name(request.deployment_name)
    edit = deployments.edit(node, namespace, name, request.identity)
    request_id = fields.check_length("request_id", request.request_id)
    rule = partial(rules.create, edit=edit, request_id=request_id)
    _, created = await node.catalog.change_deployment(namespace.id, name, rule)
    return api.CreateWorkerDeploymentResponse(conflict_token=rules.token_of(created))


@serves
async def describe_worker_deployment(
    node: Node, request: api.DescribeWorkerDeploymentRequest, caller: Caller
) -> api.DescribeWorkerDeploymentResponse:
    namespace = await node.namespaces.named(request.namespace)
    name = versions.check_deployment_name(request.deployment_name)
    deployment = await _find(node, namespace, name)
    reply = api.DescribeWorkerDeploymentResponse(conflict_token=rules.token_of(deployment))
    view = await deployments.view(node, namespace, deployment, *deployment.builds)
    views.describe(view, reply.worker_deployment_info)
    return reply


@serves
async def list_worker_deployments(
    node: Node, request: api.ListWorkerDeploymentsRequest, caller: Caller
) -> api.ListWorkerDeploymentsResponse:
    namespace = await node.namespaces.named(request.namespace)
    if request.page_size < 0:
        raise InvalidArgument("page_size is negative")
    size = min(request.page_size or PAGE, PAGE)
    await node.catalog.refresh()
    rest = [
        deployment
        for (namespace_id, name), deployment in sorted(node.catalog.deployments.items())
        if namespace_id == namespace.id and name.encode() > request.next_page_token
    ]
    reply = api.ListWorkerDeploymentsResponse()
    for deployment in rest[:size]:
        view = await deployments.view(node, namespace, deployment, *list(deployment.builds)[-1:])
        views.summarise(view, reply.worker_deployments.add())
    if len(rest) > size:
        reply.next_page_token = rest[size - 1].name.encode()
    return reply


@serves
async def delete_worker_deployment(
    node: Node, request: api.DeleteWorkerDeploymentRequest, caller: Caller
) -> api.DeleteWorkerDeploymentResponse:
    namespace = await node.namespaces.named(request.namespace)
    name = versions.check_deployment_name(request.deployment_name)
    await node.catalog.change_deployment(namespace.id, name, rules.delete)
    return api.DeleteWorkerDeploymentResponse()


@serves
async def set_worker_deployment_current_version(
    node: Node, request: api.SetWorkerDeploymentCurrentVersionRequest, caller: Caller
) -> api.SetWorkerDeploymentCurrentVersionResponse:
    before, after = await _redirect(node, request, rules.set_current)
    previous = version_of(before.name, before.current) if before else UNVERSIONED
    reply = api.SetWorkerDeploymentCurrentVersionResponse(
        conflict_token=rules.token_of(after), previous_version=versions.legacy(previous)
    )
    versions.put(reply.previous_deployment_version, previous)
    return reply


@serves
async def set_worker_deployment_ramping_version(
    node: Node, request: api.SetWorkerDeploymentRampingVersionRequest, caller: Caller
) -> api.SetWorkerDeploymentRampingVersionResponse:
    before, after = await _redirect(node, request, rules.set_ramping)
    reply = api.SetWorkerDeploymentRampingVersionResponse(conflict_token=rules.token_of(after))
    if before and (previous := views.ramping_version(before)) is not None:
        reply.previous_version = versions.legacy(previous)
        reply.previous_percentage = before.percentage
        versions.put(reply.previous_deployment_version, previous)
    return reply


@serves
async def set_worker_deployment_manager(
    node: Node, request: api.SetWorkerDeploymentManagerRequest, caller: Caller
) -> api.SetWorkerDeploymentManagerResponse:
    namespace = await node.namespaces.named(request.namespace)
    name = versions.check_deployment_name(request.deployment_name)
    fields.check_length("manager_identity", request.manager_identity)
    edit = deployments.edit(node, namespace, name, fields.check_name("identity", request.identity))
    rule = partial(rules.set_manager, edit=edit, request=request)
    before, after = await node.catalog.change_deployment(namespace.id, name, rule)
    return api.SetWorkerDeploymentManagerResponse(
        conflict_token=rules.token_of(after),
        previous_manager_identity=before.manager if before else "",
    )


@serves
async def describe_worker_deployment_version(
    node: Node, request: api.DescribeWorkerDeploymentVersionRequest, caller: Caller
) -> api.DescribeWorkerDeploymentVersionResponse:
    namespace = await node.namespaces.named(request.namespace)
    version = versions.read(request.deployment_version, request.version)
    name, build_id = parts_of(version)
    deployment = await _find(node, namespace, name)
    build = rules.build_of(deployment, build_id)
    reply = api.DescribeWorkerDeploymentVersionResponse()
    view = await deployments.view(node, namespace, deployment, build_id)
    views.describe_version(view, build_id, reply.worker_deployment_version_info)
    for kind, queue_name in build.queues:
        described = reply.version_task_queues.add(name=queue_name, type=views.QUEUE_TYPES[kind])
        if request.report_task_queue_stats:
            pollers = await node.roster.pollers(namespace.id, queue_name)
            queue = Queue(namespace.id, kind, queue_name)
            stats = await queue_stats.measure(node, queue, pollers, version)
            described.MergeFrom(
                type(described)(stats=stats.whole, stats_by_priority_key=stats.by_priority)
            )
    return reply


@serves
async def update_worker_deployment_version_metadata(
    node: Node, request: api.UpdateWorkerDeploymentVersionMetadataRequest, caller: Caller
) -> api.UpdateWorkerDeploymentVersionMetadataResponse:
    namespace = await node.namespaces.named(request.namespace)
    name, build_id = parts_of(versions.read(request.deployment_version, request.version))
    edit = deployments.edit(node, namespace, name, request.identity)
    rule = partial(rules.update_metadata, edit=edit, build_id=build_id, request=request)
    _, after = await node.catalog.change_deployment(namespace.id, name, rule)
    reply = api.UpdateWorkerDeploymentVersionMetadataResponse()
    views.describe_metadata(after.builds[build_id], reply.metadata)
    return reply


@serves
async def delete_worker_deployment_version(
    node: Node, request: api.DeleteWorkerDeploymentVersionRequest, caller: Caller
) -> api.DeleteWorkerDeploymentVersionResponse:
    namespace = await node.namespaces.named(request.namespace)
    name, build_id = parts_of(versions.read(request.deployment_version, request.version))
    deployment = await deployments.load(node, namespace, name)
    if deployment and build_id in deployment.builds:
        rules.check_manager(deployment, request.identity)
        await deployments.delete_version(
            node, namespace, deployment, build_id, skip_drainage=request.skip_drainage
        )
    return api.DeleteWorkerDeploymentVersionResponse()


@serves
async def update_workflow_execution_options(
    node: Node, request: api.UpdateWorkflowExecutionOptionsRequest, caller: Caller
) -> api.UpdateWorkflowExecutionOptionsResponse:
    namespace = await node.namespaces.named(request.namespace)
    workflow_id = workflow_id_of(request.workflow_execution)
    await node.catalog.refresh()
    rule = partial(run_options.update, request=request)
    options = await node.writer.run(namespace, workflow_id, rule)
    return api.UpdateWorkflowExecutionOptionsResponse(workflow_execution_options=options)


async def _find(node: Node, namespace: Namespace, name: str) -> Deployment:
    return rules.found(await deployments.load(node, namespace, name), name)


async def _redirect(
    node: Node, request: rules.SetVersion, change: Callable[..., Deployment]
) -> tuple[Deployment | None, Deployment]:
    """Send tasks to the version that is asked for. Return the deployment before and after."""
    namespace = await node.namespaces.named(request.namespace)
    name, build_id = _target(request)
    busy = await deployments.busy_queues(
        node, await deployments.load(node, namespace, name), build_id
    )
    edit = deployments.edit(node, namespace, name, request.identity)
    rule = partial(change, edit=edit, request=request, build_id=build_id, busy=busy)
    return await node.catalog.change_deployment(namespace.id, name, rule)


def _target(request: rules.SetVersion) -> tuple[str, str]:
    """The deployment, and the build ID. That is empty for the unversioned workers."""
    name = versions.check_deployment_name(request.deployment_name)
    if request.build_id:
        return parts_of(versions.checked(name, request.build_id))
    if request.version in ("", versions.LEGACY_UNVERSIONED):
        return name, ""
    named, build_id = parts_of(versions.read_legacy(request.version))
    if named != name:
        raise InvalidArgument(f"the version {request.version!r} is not one of {name!r}")
    return name, build_id
