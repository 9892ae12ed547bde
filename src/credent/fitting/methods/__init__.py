"""A module `by_<method>` for each way to fit, which takes a `Job` and gives its draws.

The others serve them: starts (`gibbs_start`, `scouting`, `mode_search`), proposals (`proposals`, `hastings`,
`walk_space`), and spare threads or a GPU (`offloading`).
"""
