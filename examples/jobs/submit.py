import hyperpod

cluster = hyperpod.connect()  # or connect("name", region="us-west-2")
workers = [node.name for node in cluster.nodes() if node.usable]
job = cluster.submit(hyperpod.JobSpec(["hostname"], include_nodes=workers[:2], exclude_nodes=workers[2:]))
status = job.wait()
print(status.state, job.logs())
