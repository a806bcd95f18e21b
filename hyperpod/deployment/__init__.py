"""One life of a cluster in AWS, from its admission to its teardown. Pulumi's resources call this."""
