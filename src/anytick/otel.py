"""OpenTelemetry spans and metrics for a scheduler's runs."""

from collections.abc import Callable
from contextvars import Token

from anytick import Event, Run, RunFinished, RunStarted, Scheduler
from anytick.lowlevel import needs_extra

with needs_extra("otel", "anytick.otel"):
    from opentelemetry import context, metrics, trace

__all__ = ["instrument"]

# The SDK's own buckets are made for milliseconds.
_SECONDS = [0.001, 0.005, 0.01, 0.05, 0.1, 0.5, 1, 5, 10, 30, 60, 300, 900, 3600]


def instrument(
    scheduler: Scheduler,
    tracer_provider: trace.TracerProvider | None = None,
    meter_provider: metrics.MeterProvider | None = None,
) -> Callable[[], None]:
    """Trace and measure the scheduler's runs, until the returned function is called."""
    telemetry = _Telemetry(
        trace.get_tracer("anytick", tracer_provider=tracer_provider),
        metrics.get_meter("anytick", meter_provider=meter_provider),
    )
    unsubscribe = scheduler.subscribe(telemetry)

    def stop() -> None:
        unsubscribe()
        while telemetry.spans:
            telemetry.spans.popitem()[1][0].end()

    return stop


class _Telemetry:
    def __init__(self, tracer: trace.Tracer, meter: metrics.Meter) -> None:
        self.spans: dict[Run, tuple[trace.Span, Token[context.Context]]] = {}
        self._tracer = tracer
        self._runs = meter.create_counter("anytick.runs", "{run}", "Finished runs, by outcome")
        self._skips = meter.create_counter("anytick.skips", "{tick}", "Skipped ticks, by reason")
        self._duration, self._lateness = (
            meter.create_histogram(name, "s", about, explicit_bucket_boundaries_advisory=_SECONDS)
            for name, about in [
                ("anytick.run.duration", "How long runs take, over all attempts"),
                ("anytick.run.lateness", "How long after their due time runs start"),
            ]
        )

    def __call__(self, event: Event) -> None:
        job = {"anytick.job": event.job.name}
        if isinstance(event, RunStarted):
            self._lateness.record(event.lateness, job)
            self._start_span(event.run, job)
        elif isinstance(event, RunFinished):
            outcome = {**job, "anytick.outcome": event.outcome.value}
            self._runs.add(1, outcome)
            self._duration.record(event.duration, outcome)
            self._end_span(event, outcome)
        else:
            self._skips.add(1, {**job, "anytick.reason": event.reason.value})

    def _start_span(self, run: Run, attributes: dict[str, str]) -> None:
        # A trace of its own: the span that was open at start-up must not adopt every run.
        span = self._tracer.start_span(run.job.name, context.Context(), attributes=attributes)
        span.set_attribute("anytick.due", run.due.isoformat())
        if run.fence is not None:
            span.set_attribute("anytick.fence", run.fence)
        # A run's events come in its own task, so the job sees this span as the current one.
        self.spans[run] = span, context.attach(trace.set_span_in_context(span))

    def _end_span(self, event: RunFinished, attributes: dict[str, str]) -> None:
        if event.run not in self.spans:  # it started before we listened
            return
        span, token = self.spans.pop(event.run)
        context.detach(token)
        span.set_attributes({**attributes, "anytick.attempts": event.run.attempt})
        if event.error is not None:
            span.record_exception(event.error)
            span.set_status(trace.StatusCode.ERROR, type(event.error).__name__)
        span.end()
