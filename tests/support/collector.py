"""An OTLP/HTTP receiver on loopback, and spans in one shape wherever they came from."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest


class Collector:
    def __init__(self):
        self.bodies = bodies = []

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                size = int(self.headers["Content-Length"])
                if len(body := self.rfile.read(size)) == size:
                    bodies.append((self.path, body))
                self.send_response(200)
                self.send_header("Content-Length", "0")
                self.end_headers()

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def spans(self):
        return [
            SimpleNamespace(
                name=span.name,
                trace=span.trace_id.hex(),
                id=span.span_id.hex(),
                parent=span.parent_span_id.hex(),
                attributes=_plain(span.attributes),
                resource=_plain(group.resource.attributes),
                start=span.start_time_unix_nano,
                end=span.end_time_unix_nano,
            )
            for request in self._requests("/v1/traces", ExportTraceServiceRequest)
            for group in request.resource_spans
            for scope in group.scope_spans
            for span in scope.spans
        ]

    def metrics(self):
        """The latest of each."""
        return {
            metric.name: metric
            for request in self._requests("/v1/metrics", ExportMetricsServiceRequest)
            for group in request.resource_metrics
            for scope in group.scope_metrics
            for metric in scope.metrics
        }

    def _requests(self, path, kind):
        return [kind.FromString(body) for to, body in list(self.bodies) if to == path]


def from_memory(exporter):
    return [
        SimpleNamespace(
            name=span.name,
            trace=span.context.trace_id,
            id=span.context.span_id,
            parent=span.parent and span.parent.span_id,
            attributes=dict(span.attributes),
        )
        for span in exporter.get_finished_spans()
    ]


def outline(spans):
    """Each span's names from the root down, and its outcome. They must form one whole tree."""
    by_id = {span.id: span for span in spans}
    assert len(by_id) == len(spans), "a span was repeated"
    assert len({span.trace for span in spans}) == 1
    assert sum(not span.parent for span in spans) == 1

    def path(span):
        return f"{path(by_id[span.parent])} > {span.name}" if span.parent else span.name

    return sorted(f"{path(s)}: {s.attributes.get('ripresa.outcome')}" for s in spans)


def _plain(attributes):
    return {a.key: getattr(a.value, a.value.WhichOneof("value")) for a in attributes}
