"""FSx for Lustre: file systems and their links to S3."""

from hyperpod.aws.session import Aws
from hyperpod.errors import HyperPodError


def find_mount(aws: Aws, file_system: str) -> tuple[str, str]:
    """Its DNS name and its mount name."""
    found = aws.client("fsx").describe_file_systems(FileSystemIds=[file_system])["FileSystems"][0]
    if "LustreConfiguration" not in found:
        raise HyperPodError(f"{file_system} is not a Lustre file system", "give the id of an FSx for Lustre")
    return found["DNSName"], found["LustreConfiguration"]["MountName"]
