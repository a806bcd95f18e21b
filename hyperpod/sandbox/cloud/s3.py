"""S3, where moto falls short of it."""

from xml.etree import ElementTree

from hyperpod.aws.session import tag_list
from hyperpod.names import CLUSTER_TAG
from hyperpod.sandbox.cloud.associations import watch_links
from hyperpod.sandbox.cloud.calls import Call, Reply
from hyperpod.sandbox.cloud.mock import backend, forward
from hyperpod.sandbox.cloud.state import Service


class S3(Service):
    def create_bucket(self, call: Call) -> Reply:
        """moto drops the tags that come with the request."""
        reply, name = forward(call), call.params["Bucket"]
        if reply.status == 200 and call.body:
            found = ElementTree.fromstring(call.body).iterfind(".//{*}Tag")
            tags = {tag.findtext("{*}Key", ""): tag.findtext("{*}Value", "") for tag in found}
            backend("s3").tagger.tag_resource(f"arn:aws:s3:::{name}", tag_list(tags))
            self.cloud.owners[name] = tags.get(CLUSTER_TAG, "")
        return reply

    def put_object(self, call: Call) -> Reply:
        reply = forward(call)
        if reply.status < 300:
            for links in self.cloud.links.values():
                links.notify(call.params["Bucket"], call.params["Key"])
        return reply

    copy_object = complete_multipart_upload = delete_object = delete_objects = put_object

    def put_bucket_notification_configuration(self, call: Call) -> Reply:
        reply = forward(call)
        watch_links(self.cloud)
        return reply

    delete_bucket = put_bucket_notification_configuration
