"""What Prometheus scrapes. No label takes its value from a client."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import asdict

from prometheus_client import CollectorRegistry, Counter, Histogram, Metric, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, InfoMetricFamily

from truebox import __version__
from truebox.serve.bodies import Bodies
from truebox.serve.service import Service

_SECONDS = (0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)


class Metrics:
    def __init__(self, name: str, service: Service, bodies: Bodies) -> None:
        self._name, self._service, self._bodies = name, service, bodies
        self._registry = registry = CollectorRegistry()
        self._requests = Counter("truebox_requests", "Requests for detections.", ["route", "status"], registry=registry)
        self._seconds = Histogram(
            "truebox_request_seconds", "Time to answer a request that succeeded.", buckets=_SECONDS, registry=registry
        )
        self.images = Counter("truebox_images", "Images whose detections were returned.", registry=registry)
        ProcessCollector(registry=registry)
        registry.register(self)

    def count(self, route: str, status: int, seconds: float) -> None:
        self._requests.labels(route, status).inc()
        if status == 200:
            self._seconds.observe(seconds)

    def text(self) -> bytes:
        return generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        service = self._service
        yield GaugeMetricFamily("truebox_ready", "Whether a worker has the model loaded, and responds.", service.ready)
        yield GaugeMetricFamily("truebox_queued_images", "Images that wait for the worker.", service.waiting)
        yield GaugeMetricFamily("truebox_in_flight_images", "Images that the worker has.", service.in_flight)
        yield GaugeMetricFamily("truebox_body_bytes", "Request bodies held in memory.", self._bodies.held)
        yield CounterMetricFamily("truebox_worker_deaths", "Workers that crashed or hung.", service.deaths)
        if service.loaded:
            ran = {key: str(asdict(service.loaded.ran)[key]) for key in ("runtime", "device", "precision")}
            yield InfoMetricFamily("truebox_model", "What runs.", {"name": self._name, "truebox": __version__, **ran})
