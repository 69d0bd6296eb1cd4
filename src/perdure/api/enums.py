"""The protocol's enum values as plain constants.

`EventType.EVENT_TYPE_TIMER_FIRED` takes 2 µs to look up, about as long as building the event.
"""

from temporalio.api.enums.v1.batch_operation_pb2 import *  # noqa: F403
from temporalio.api.enums.v1.command_type_pb2 import *  # noqa: F403
from temporalio.api.enums.v1.common_pb2 import *  # noqa: F403
from temporalio.api.enums.v1.deployment_pb2 import *  # noqa: F403
from temporalio.api.enums.v1.event_type_pb2 import *  # noqa: F403
from temporalio.api.enums.v1.failed_cause_pb2 import *  # noqa: F403
from temporalio.api.enums.v1.namespace_pb2 import *  # noqa: F403
from temporalio.api.enums.v1.query_pb2 import *  # noqa: F403
from temporalio.api.enums.v1.reset_pb2 import *  # noqa: F403
from temporalio.api.enums.v1.schedule_pb2 import *  # noqa: F403
from temporalio.api.enums.v1.task_queue_pb2 import *  # noqa: F403
from temporalio.api.enums.v1.update_pb2 import *  # noqa: F403
from temporalio.api.enums.v1.workflow_pb2 import *  # noqa: F403
