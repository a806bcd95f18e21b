"""Jobs. `requests` answers `hp`, and the copy of the package in each run folder supervises a job and posts its notice.

Nothing here outlives the request or job that started it.
"""

FAILURES = ".failures"  # in a run folder, while it runs: the status of each node that has failed, in order
