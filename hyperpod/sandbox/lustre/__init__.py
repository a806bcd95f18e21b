"""A stand-in for FSx for Lustre's links to S3, and for the nodes' `lfs`."""

from hyperpod.sandbox.lustre.links import Links

__all__ = ["Links"]
