"""What runs on the cluster: standard library only, and as old a Python as 3.8, which older HyperPod images have.

`jobs.remote` packs these modules into one small archive. `requests` answers the laptop, and a copy in each run folder
supervises the job and posts its notice. Nothing here outlives the request or job that started it.
"""

FAILURES = ".failures"  # in a run folder, while it runs: the status of each node that has failed, in order
