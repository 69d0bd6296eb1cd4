"""A namespace's search attributes. The protocol's calls keep the audit trail of changes."""

from temporalio.api.operatorservice import v1 as rpc

from perdure.core.attributes import Type
from perdure.operator.desk import Desk
from perdure.operator.reports.namespaces import Attributes, TypeName

_TYPES: dict[TypeName, Type] = {
    "string": Type.Text,
    "keyword": Type.Keyword,
    "int": Type.Int,
    "double": Type.Double,
    "bool": Type.Bool,
    "datetime": Type.Datetime,
    "keyword_list": Type.KeywordList,
}
_NAMES = {int(kind): name for name, kind in _TYPES.items()}


async def list_search_attributes(desk: Desk) -> Attributes:
    """List the attributes that filters may name, with their types."""
    request = rpc.ListSearchAttributesRequest(namespace=desk.namespace.name)
    found = await desk.call(request, rpc.ListSearchAttributesResponse)
    system, custom = (
        {name: _NAMES[number] for name, number in sorted(each.items())}
        for each in (found.system_attributes, found.custom_attributes)
    )
    return Attributes(system, custom)


async def add_search_attribute(desk: Desk, name: str, type: TypeName) -> Attributes:
    """Register a custom attribute. A `string` is searched by its words."""
    request = rpc.AddSearchAttributesRequest(namespace=desk.namespace.name)
    request.search_attributes[name] = _TYPES[type].value  # type: ignore[assignment]
    await desk.call(request, rpc.AddSearchAttributesResponse)
    return await list_search_attributes(desk)


async def remove_search_attribute(desk: Desk, name: str) -> Attributes:
    """Remove a custom attribute."""
    request = rpc.RemoveSearchAttributesRequest(
        namespace=desk.namespace.name, search_attributes=[name]
    )
    await desk.call(request, rpc.RemoveSearchAttributesResponse)
    return await list_search_attributes(desk)
