"""Moving data between this machine, S3 and FSx."""
