"""The operations on feeds, declared as in `operator.routes` and for the same reason.

Events and documents may hold personal data. A reader learns only how a feed stands; whatever could
quote its content needs the role `operator`, in the feed's own namespace.
"""

from perdure.core.credentials import Role
from perdure.feeds import reports
from perdure.operator.operations import declare
lazy import perdure.feeds.operations

list_feeds = declare(
    lambda: perdure.feeds.operations.list_feeds,
    reports.FeedList,
    "GET /api/feeds",
)
feed_status = declare(
    lambda: perdure.feeds.operations.feed_status,
    reports.FeedStatus,
    "GET /api/feeds/{feed}",
)
replay_feed = declare(
    lambda: perdure.feeds.operations.replay_feed,
    reports.FeedStatus,
    "POST /api/feeds/{feed}/replay",
    needs=Role.OPERATOR,
    audits="feed",
)
drop_projection = declare(
    lambda: perdure.feeds.operations.drop_projection,
    reports.FeedStatus,
    "POST /api/feeds/{feed}/projections/{projector}/drop",
    needs=Role.ADMIN,
    audits="feed",
)
list_review_items = declare(
    lambda: perdure.feeds.operations.list_review_items,
    reports.ReviewPage,
    "GET /api/feeds/{feed}/review",
    needs=Role.OPERATOR,
)
get_review_item = declare(
    lambda: perdure.feeds.operations.get_review_item,
    reports.Item,
    "GET /api/feeds/{feed}/review/{item}",
    needs=Role.OPERATOR,
)
decide_review_item = declare(
    lambda: perdure.feeds.operations.decide_review_item,
    reports.Item,
    "POST /api/feeds/{feed}/review/{item}",
    needs=Role.OPERATOR,
    audits="item",
)
get_feed_document = declare(
    lambda: perdure.feeds.operations.get_feed_document,
    reports.Document,
    "GET /api/feeds/{feed}/documents/{digest}",
    needs=Role.OPERATOR,
)
