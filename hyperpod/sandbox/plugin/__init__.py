"""A stand-in for Pulumi's `aws` plugin. Like the real one, it drives terraform-provider-aws."""
