"""The register's one operation, declared as in `operator.routes` and for the same reason."""

from perdure.isir.reports import Answer, Lookup
from perdure.operator.operations import declare
lazy import perdure.isir.lookup

HTTP_STATUS: dict[Answer, int] = {"found": 200, "not_found": 404, "unknown": 503}

# A POST, and not audited, so that a birth number gets into no access log and no audit trail.
isir_lookup = declare(
    lambda: perdure.isir.lookup.isir_lookup,
    Lookup,
    "POST /api/isir/lookup",
    status=lambda reply: HTTP_STATUS[reply.answer],
)
