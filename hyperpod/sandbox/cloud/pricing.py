"""The Pricing API."""

from hyperpod.sandbox.cloud.calls import Call, Json, page
from hyperpod.sandbox.cloud.state import Service


class Pricing(Service):
    def get_products(self, call: Call) -> Json:
        return page(call, "PriceList", [])
