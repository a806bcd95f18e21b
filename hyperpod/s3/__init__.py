"""The transfer engine: many S3 requests at once, on awscrt."""
