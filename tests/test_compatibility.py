"""docs/compatibility.md says of every method whether it is served, and is right."""

import re
from pathlib import Path

import pytest
from temporalio.api.operatorservice.v1 import service_pb2 as operator_service
from temporalio.api.workflowservice.v1 import service_pb2 as workflow_service

from perdure.engine.calls import HANDLERS

PAGE = Path(__file__).parent.parent / "docs/compatibility.md"
METHODS = [
    method
    for module in (workflow_service, operator_service)
    for service in module.DESCRIPTOR.services_by_name.values()
    for method in service.methods
]


@pytest.mark.parametrize(("heading", "served"), [("Served", True), ("Not served", False)])
def test_page_lists_each_method_once_under_the_right_heading(heading, served):
    section = PAGE.read_text().partition(f"\n## {heading}\n")[2].partition("\n## ")[0]
    rows = [line for line in section.splitlines() if line.startswith("|")]
    handled = {request.DESCRIPTOR.full_name for request in HANDLERS}

    assert sorted(re.findall(r"`(\w+)`", "".join(rows))) == sorted(
        method.name for method in METHODS if (method.input_type.full_name in handled) == served
    )
