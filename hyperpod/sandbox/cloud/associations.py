"""FSx's data repository associations: links between a folder of a file system and a prefix in S3."""

import secrets
import time
from typing import Any

from hyperpod.sandbox.cloud.calls import AwsError, Call, Json, page
from hyperpod.sandbox.cloud.file_systems import FileSystems, bad_request, in_region
from hyperpod.sandbox.cloud.mock import backend
from hyperpod.sandbox.cloud.state import Cloud

NOTIFICATION = "FSx"
_NOTIFICATION_LOST = "The Amazon FSx event notification configuration on the S3 bucket was deleted or modified."


class Fsx(FileSystems):
    def create_data_repository_association(self, call: Call) -> Json:
        return {"Association": self._once(call, self._create_association)}

    def _create_association(self, call: Call) -> Json:
        file_system = self._file_system(call, call.params["FileSystemId"], "AVAILABLE")
        owner, name = file_system["FileSystemId"], f"dra-0{secrets.token_hex(8)}"
        link = {"ImportedFileChunkSize": 1024, "BatchImportMetaDataOnCreate": False, "Tags": []} | call.params
        link.pop("ClientRequestToken", None)
        _check_link(
            call, link, file_system, [a for a in self.cloud.associations.values() if a["FileSystemId"] == owner]
        )
        link |= {"AssociationId": name, "ResourceARN": call.arn(f"association/{owner}/{name}")}
        link |= {"Lifecycle": "CREATING", "CreationTime": time.time()}
        self.cloud.associations[name], self.cloud.owners[name] = link, self.cloud.owners[owner]
        self.cloud.later(self._start, call, link)
        return link

    def _start(self, call: Call, link: Json) -> None:
        self.cloud.stay(f"link:{link['Lifecycle']}", call)
        with self.cloud.lock:
            if imports(link) and (bucket := bucket_of(link)) and not has_notification(bucket):
                _install_notification(bucket)
        self.cloud.links[link["FileSystemId"]].add(link)
        with self.cloud.lock:
            link["Lifecycle"] = "AVAILABLE"
            watch_links(self.cloud)

    def describe_data_repository_associations(self, call: Call) -> Json:
        ids = call.params.get("AssociationIds")
        found = [self._link(name) for name in ids] if ids else in_region(call, self.cloud.associations)
        for wanted in call.params.get("Filters", ()):
            if wanted["Name"] == "file-system-id":
                found = [link for link in found if link["FileSystemId"] in wanted["Values"]]
        return page(call, "Associations", found)

    def update_data_repository_association(self, call: Call) -> Json:
        link = self._link(call.params["AssociationId"], "AVAILABLE", "MISCONFIGURED")
        link["S3"] = link.get("S3", {}) | call.params.get("S3", {})
        link["ImportedFileChunkSize"] = call.params.get("ImportedFileChunkSize", link["ImportedFileChunkSize"])
        link["Lifecycle"] = "UPDATING"
        self.cloud.later(self._start, call, link)
        return {"Association": link}

    def delete_data_repository_association(self, call: Call) -> Json:
        link = self._link(call.params["AssociationId"], "AVAILABLE", "MISCONFIGURED", "DELETING")
        if link["Lifecycle"] != "DELETING":
            link["Lifecycle"] = "DELETING"
            self.cloud.later(self._stop, call, link)
        return {"AssociationId": link["AssociationId"], "Lifecycle": "DELETING"}

    def _stop(self, call: Call, link: Json) -> None:
        cloud = self.cloud
        cloud.links[link["FileSystemId"]].remove(
            link["AssociationId"], call.params.get("DeleteDataInFileSystem", False)
        )
        cloud.stay("link:DELETING", call)
        with cloud.lock:
            del cloud.associations[link["AssociationId"]]
            bucket = bucket_of(link)
            if bucket and has_notification(bucket) and bucket not in map(bucket_of, cloud.associations.values()):
                topics = bucket.notification_configuration.topic
                topics[:] = [topic for topic in topics if topic.id != NOTIFICATION]

    def _link(self, name: str, *states: str) -> Json:
        if (link := self.cloud.associations.get(name)) is None:
            raise AwsError("DataRepositoryAssociationNotFound", f"The association '{name}' does not exist.")
        if states and link["Lifecycle"] not in states:
            raise bad_request(f"The association {name} cannot be changed while it is {link['Lifecycle']}.")
        return link


def _check_link(call: Call, link: Json, file_system: Json, others: list[Json]) -> None:
    deployment = file_system["LustreConfiguration"]["DeploymentType"]
    if deployment == "SCRATCH_1" or file_system["FileSystemTypeVersion"] == "2.10":
        raise AwsError("UnsupportedOperation", "SCRATCH_1 and version 2.10 have no data repository associations.")
    if len(others) >= 8:
        raise AwsError("ServiceLimitExceeded", "A file system can have at most 8 data repository associations.")
    if not link.get("FileSystemPath", "").startswith("/"):
        raise bad_request("FileSystemPath is required and must begin with a forward slash.")
    if not link["DataRepositoryPath"].startswith("s3://") or (bucket := bucket_of(link)) is None:
        raise bad_request(f"The S3 bucket of {link['DataRepositoryPath']} does not exist or cannot be accessed.")
    if imports(link) and bucket.region_name != call.region:
        raise bad_request("Automatic import needs the S3 bucket to be in the same Region as the file system.")
    for key in ("FileSystemPath", "DataRepositoryPath"):
        for other in others:
            shorter, longer = sorted((link[key].rstrip("/") + "/", other[key].rstrip("/") + "/"), key=len)
            if longer.startswith(shorter):
                raise bad_request(f"The {key} {link[key]} overlaps {other[key]} of {other['AssociationId']}.")


def imports(link: Json) -> bool:
    return bool(link.get("S3", {}).get("AutoImportPolicy", {}).get("Events"))


def bucket_of(link: Json) -> Any:
    return backend("s3").buckets.get(link["DataRepositoryPath"].split("/")[2])


def has_notification(bucket: Any) -> bool:
    configuration = bucket.notification_configuration
    return bool(configuration) and any(topic.id == NOTIFICATION for topic in configuration.topic)


def _install_notification(bucket: Any) -> None:
    from moto.s3.models import Notification, NotificationConfiguration

    bucket.notification_configuration = bucket.notification_configuration or NotificationConfiguration()
    topic = f"arn:aws:sns:{bucket.region_name}:000000000000:fsx"
    events = ["s3:ObjectCreated:*", "s3:ObjectRemoved:*"]
    bucket.notification_configuration.topic.append(Notification(topic, events, notification_id=NOTIFICATION))


def watch_links(cloud: Cloud) -> None:
    """Bring the links' states in line with their buckets and with the switches."""
    with cloud.lock:
        for name, links in cloud.links.items():
            links.lag = cloud.faults.get("link_lag", cloud.owners[name]) or 0
            links.stuck = cloud.faults.get("link_stuck", cloud.owners[name]) or ()
        for name, link in cloud.associations.items():
            if link["Lifecycle"] not in ("AVAILABLE", "MISCONFIGURED"):
                continue
            bucket = bucket_of(link)
            lost = bucket is None or (imports(link) and not has_notification(bucket))
            if reason := cloud.faults.get("misconfigure_links", cloud.owners[name]) or (lost and _NOTIFICATION_LOST):
                link |= {"Lifecycle": "MISCONFIGURED", "FailureDetails": {"Message": reason}}
            elif link.pop("FailureDetails", None):
                link["Lifecycle"] = "AVAILABLE"
