"""Prometheus metrics. A label is a route template or a status code, never a value that a client sent."""

import time
from collections.abc import Callable

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, generate_latest
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4
from starlette.responses import Response
from starlette.types import Scope

DURATION_BUCKETS_SECONDS = (0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100, 300)


class Metrics:
    def __init__(self, get_queue_length: Callable[[], int]) -> None:
        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self._requests = Counter("anytell_requests", "Completed requests", ["route", "status"], registry=registry)
        self._durations = Histogram(
            "anytell_request_duration_seconds",
            "Time from the request header to the end of the response",
            ["route"],
            buckets=DURATION_BUCKETS_SECONDS,
            registry=registry,
        )
        Gauge("anytell_queue_length", "Running and queued requests", registry=registry).set_function(get_queue_length)
        self.characters = Counter("anytell_translated_characters", "Translated source characters", registry=registry)
        self.captioned_files = Counter("anytell_captioned_files", "Captioned images and videos", registry=registry)

    def record_request(self, scope: Scope, status: int, start_time: float) -> None:
        """Count a request that started at the `time.perf_counter` value `start_time`."""
        route = getattr(scope.get("route"), "path", "other")
        self._requests.labels(route, status).inc()
        self._durations.labels(route).observe(time.perf_counter() - start_time)

    def build_response(self) -> Response:
        return Response(generate_latest(self._registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)
