"""CloudWatch: FSx's AgeOfOldestQueuedMessage, measured whenever someone asks for a metric."""

from datetime import UTC, datetime, timedelta

from hyperpod.sandbox.cloud.calls import Call
from hyperpod.sandbox.cloud.mock import backend
from hyperpod.sandbox.cloud.state import Service

METRIC = "AgeOfOldestQueuedMessage"


class CloudWatch(Service):
    def get_metric_data(self, call: Call) -> None:
        """Only the newest point is kept, and it is dated just inside a query that ends now."""
        metrics, cloud = backend("cloudwatch", call.region), self.cloud
        metrics.metric_data = [datum for datum in metrics.metric_data if datum.name != METRIC]
        moment = datetime.now(UTC).replace(tzinfo=None) - timedelta(seconds=2)
        points = [
            {
                "MetricName": METRIC,
                "Dimensions": [{"Name": "FileSystemId", "Value": name}, {"Name": "Publisher", "Value": publisher}],
                "Value": cloud.links[name].oldest_queued(name, publisher),
                "Unit": "Seconds",
                "Timestamp": moment,
            }
            for name in {link["FileSystemId"] for link in cloud.associations.values()}
            for publisher in ("AutoExport", "AutoImport")
            if not cloud.faults.get("no_export_metric", cloud.owners[name])
        ]
        metrics.put_metric_data("AWS/FSx", points)

    get_metric_statistics = list_metrics = get_metric_data
