"""A local AWS on loopback: moto, behind a front that adds what moto lacks and refuses what AWS refuses."""
