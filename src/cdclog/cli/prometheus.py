"""A warehouse's status in Prometheus's text exposition format."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from prometheus_client import generate_latest
from prometheus_client.core import GaugeMetricFamily

from cdclog.maintenance.failures import REASONS
from cdclog.maintenance.problems import KINDS
from cdclog.maintenance.status import Status
from cdclog.times import SECOND


def exposition(status: Status) -> str:
    return generate_latest(_Collector(status)).decode()


@dataclass(frozen=True)
class _Collector:
    status: Status

    def collect(self) -> Iterator[GaugeMetricFamily]:
        status, tables = self.status, self.status.tables
        consumers = [({"table": t.name, "consumer": c.name}, c) for t in tables for c in t.consumers]
        yield _gauge(
            "problems",
            "What status --check fails for.",
            (({"kind": kind}, sum(p.kind == kind for p in status.problems)) for kind in KINDS),
        )
        yield _gauge("lag_seconds", "How far the warehouse may be behind its input.", [({}, status.lag)])
        yield _gauge(
            "last_poll_timestamp_seconds", "When a run last looked for input.", [({}, status.last_poll)]
        )
        yield _gauge(
            "waiting_files",
            "Files that were found and are not published.",
            (({"reason": reason}, sum(f.reason == reason for f in status.waiting)) for reason in REASONS),
        )
        for name, field, summary in (
            ("lag_seconds", "lag", "How far the table may be behind its input."),
            ("last_publication_timestamp_seconds", "published_at", "When a run last changed the table."),
            ("watermark_timestamp_seconds", "watermark", "The latest logged write timestamp."),
            ("log_rows", "log_rows", "Rows in the log."),
            ("incomplete_batches", "waiting_groups", "CDC batches that wait for the rest of their rows."),
        ):
            yield _gauge(f"table_{name}", summary, (({"table": t.name}, getattr(t, field)) for t in tables))
        folders = [own for own in status.segments if not own.error]
        for field, summary in (
            ("bytes", "The size of the folder's commit log segments."),
            ("unread_bytes", "How much of them is durable and not published."),
        ):
            yield _gauge(
                f"segment_{field}", summary, (({"folder": f.folder}, getattr(f, field)) for f in folders)
            )
        yield _gauge(
            "topic_lag_seconds",
            "The age of the oldest published change that the topic lacks.",
            (({"table": t.table, "topic": t.name, "id": t.id or ""}, t.lag) for t in status.topics),
        )
        yield _gauge(
            "consumer_lag_seconds",
            "The age of the oldest change that the consumer has not acknowledged.",
            ((labels, consumer.lag) for labels, consumer in consumers),
        )
        yield _gauge(
            "consumer_expired",
            "1 if the feed no longer reaches back to the consumer.",
            ((labels, consumer.expired) for labels, consumer in consumers),
        )


def _gauge(
    name: str, summary: str, samples: Iterable[tuple[dict[str, str], int | None]]
) -> GaugeMetricFamily:
    """Times are given in microseconds. What is not known has no sample."""
    family = GaugeMetricFamily(f"cdclog_{name}", summary)
    for labels, value in samples:
        if value is not None:
            family.add_sample(family.name, labels, value / SECOND if name.endswith("_seconds") else value)
    return family
