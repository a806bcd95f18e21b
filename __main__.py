from hyperpod.infra.program import deploy

deploy("cluster.yaml")
