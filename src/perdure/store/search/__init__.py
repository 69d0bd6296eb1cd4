"""Listing and counting the runs that match a filter, from the projection in `store.summaries`.

`sql` turns conditions into SQL, `routes` finds the indexes that could serve them, and `pages` and
`counts` choose among those. Run these plans with `database.search`; `engine.search` does.
"""
