"""What clients do with a workflow: start, signal, cancel, terminate, describe, read its history."""

from functools import partial

from msgspec.structs import replace
from temporalio.api.workflowservice import v1 as api

from perdure.api import enums
from perdure.api.errors import ResourceExhausted
from perdure.core import descriptions, endings, fields, history, leases, signals, starts
from perdure.core.workflow import WAIT, Workflow
from perdure.engine import deployments, histories
from perdure.engine.calls.registry import apply_rule, serves, workflow_id_of
from perdure.engine.node import UNSENT, Caller, Node

CLOSING = "workflow operation can not be applied because workflow is closing"


@serves
async def start_workflow_execution(
    node: Node, request: api.StartWorkflowExecutionRequest, caller: Caller
) -> api.StartWorkflowExecutionResponse:
    namespace = await node.namespaces.named(request.namespace)
    workflow_id = fields.check_id("workflow_id", request.workflow_id)
    if request.HasField("versioning_override"):
        await deployments.check_override(node, namespace, request)
    holder = None
    if request.request_eager_execution:
        holder = node.holder(request.identity, request.eager_worker_deployment_options)

    def start(workflow: Workflow) -> api.StartWorkflowExecutionResponse:
        eager = holder is not None and starts.may_start_eagerly(workflow, request, holder.version)
        reply, began = starts.start(workflow, request, eager=eager)
        if holder and eager and began and workflow.task:
            leases.lease_workflow_task(workflow, workflow.task, holder, reply.eager_workflow_task)
        return reply

    likely_new = request.workflow_id_conflict_policy <= enums.WORKFLOW_ID_CONFLICT_POLICY_FAIL
    try:
        return await node.writer.run(namespace, workflow_id, start, likely_new=likely_new)
    except UNSENT:
        if holder:
            node.release(namespace, workflow_id, holder)
        raise


@serves
async def signal_with_start_workflow_execution(
    node: Node, request: api.SignalWithStartWorkflowExecutionRequest, caller: Caller
) -> api.SignalWithStartWorkflowExecutionResponse:
    namespace = await node.namespaces.named(request.namespace)
    workflow_id = fields.check_id("workflow_id", request.workflow_id)
    if request.HasField("versioning_override"):
        await deployments.check_override(node, namespace, request)
    rule = partial(starts.signal_with_start, request=request)
    keys = signals.receipt_keys(request.request_id)
    reply = await node.writer.watch(
        namespace, workflow_id, rule, caller.patience_s, receipts=lambda _: keys
    )
    if reply is WAIT:
        raise ResourceExhausted(CLOSING)
    return reply


@serves
async def signal_workflow_execution(
    node: Node, request: api.SignalWorkflowExecutionRequest, caller: Caller
) -> api.SignalWorkflowExecutionResponse:
    namespace = await node.namespaces.named(request.namespace)
    workflow_id = workflow_id_of(request.workflow_execution)
    rule = partial(signals.signal, request=request)
    keys = signals.receipt_keys(request.request_id)
    reply = await node.writer.watch(
        namespace, workflow_id, rule, caller.patience_s, receipts=lambda _: keys
    )
    if reply is WAIT:
        raise ResourceExhausted(CLOSING)
    return api.SignalWorkflowExecutionResponse()


@serves
async def request_cancel_workflow_execution(
    node: Node, request: api.RequestCancelWorkflowExecutionRequest, caller: Caller
) -> api.RequestCancelWorkflowExecutionResponse:
    rule = partial(signals.cancel, request=request)
    await apply_rule(node, request.namespace, request.workflow_execution, rule)
    return api.RequestCancelWorkflowExecutionResponse()


@serves
async def terminate_workflow_execution(
    node: Node, request: api.TerminateWorkflowExecutionRequest, caller: Caller
) -> api.TerminateWorkflowExecutionResponse:
    rule = partial(endings.terminate_asked, request=request)
    await apply_rule(node, request.namespace, request.workflow_execution, rule)
    return api.TerminateWorkflowExecutionResponse()


@serves
async def describe_workflow_execution(
    node: Node, request: api.DescribeWorkflowExecutionRequest, caller: Caller
) -> api.DescribeWorkflowExecutionResponse:
    rule = partial(descriptions.describe, run_id=request.execution.run_id)
    return await apply_rule(node, request.namespace, request.execution, rule)


@serves
async def get_workflow_execution_history(
    node: Node, request: api.GetWorkflowExecutionHistoryRequest, caller: Caller
) -> api.GetWorkflowExecutionHistoryResponse:
    namespace = await node.namespaces.named(request.namespace)
    workflow_id = workflow_id_of(request.execution)
    reading = history.Reading(request)
    if request.wait_new_event and not reading.run_id:  # A wait stays with the run that it began on.
        reading.run_id = await node.writer.run(namespace, workflow_id, lambda w: w.run.run_id)
    found = await node.writer.watch(
        namespace, workflow_id, reading.advance, caller.patience_s, for_close=reading.awaits_close
    )
    if found is WAIT:
        found = await node.writer.run(namespace, workflow_id, reading.stay)
    span, chunks = found
    reply = api.GetWorkflowExecutionHistoryResponse()
    if chunks is None:
        reply.next_page_token = await histories.read_page(node.database, span, reply.history)
    else:
        reply.next_page_token = history.fill_page(reply.history, span, chunks)
    return reply


@serves
async def get_workflow_execution_history_reverse(
    node: Node, request: api.GetWorkflowExecutionHistoryReverseRequest, caller: Caller
) -> api.GetWorkflowExecutionHistoryReverseResponse:
    rule = partial(history.span_backwards, request=request)
    span = await apply_rule(node, request.namespace, request.execution, rule)
    first_id = max(1, span.last_id - span.page_events + 1)
    reply = api.GetWorkflowExecutionHistoryReverseResponse()
    await histories.read_page(node.database, replace(span, first_id=first_id), reply.history)
    reply.history.events.reverse()
    if first_id > 1:
        reply.next_page_token = history.page_token(replace(span, last_id=first_id - 1))
    return reply
