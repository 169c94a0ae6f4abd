"""Why rows are built afresh. Each reason completes "Built 5 rows afresh, since ..."."""

FORCED = "the build was forced"
TURNED_OFF = "`reuse` is false"
FIRST = "there is no earlier version"
EXPECTED = (FORCED, TURNED_OFF, FIRST)
"""The reasons that are no news to whoever started the build."""

OWN_PIPELINE = "what your pipeline's own steps did is unknown"
NOTHING_KEPT = "no work was kept from the last build"
NEW = "their files, or small ones beside them, are new or have changed"
OTHER_SETTINGS = "a fitted value, the config's folder, or the version of Python, NumPy or Arrow has changed"
"""It stands where the build's own reasons name no setting."""
DAMAGED = "the work that was kept is damaged"
NO_KEY = "the config has no `key`"
TRANSFORM = "a `transform` may give other results for the same rows"
FORMAT = "the rows of their source's format cannot be compared without reading them"
