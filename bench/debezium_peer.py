"""Debezium's embedded engine, with its output discarded before any conversion and with large batches."""

from dataclasses import replace
from pathlib import Path

from bench import servers
from bench.cargo import BENCH_FOLDER
from bench.measure import Usage, run_process

CLASSES = BENCH_FOLDER / "debezium"
SETTINGS = {
    "name": "bench",
    "topic.prefix": "bench",
    "offset.storage": "org.apache.kafka.connect.storage.FileOffsetBackingStore",
    "max.batch.size": "8192",
    "max.queue.size": "32768",
    "poll.interval.ms": "10",
    "tombstones.on.delete": "false",
}


class Debezium:
    def __init__(self, connector: dict[str, str], folder: Path, jars: str = "debezium-embedded") -> None:
        """It keeps its offsets in `folder`. `jars` is a name of `tests/servers`."""
        self.folder = folder
        self.settings = SETTINGS | {"offset.storage.file.filename": str(folder / "offsets")} | connector
        self.class_path = f"{servers.order('up', jars)['DEBEZIUM_EMBEDDED_CLASSPATH']}:{CLASSES}"
        source = Path(__file__).with_name("DebeziumEmbedded.java")
        run_process(["javac", "-proc:none", "-cp", self.class_path, "-d", CLASSES, source])

    def read(self, events: int) -> tuple[Usage, float]:
        """Gives its use without the JVM's start and its own shutdown, and the seconds since its first event."""
        self.folder.mkdir(exist_ok=True)
        settings, times = self.folder / "settings", self.folder / "times"
        settings.write_text("".join(f"{name}={value}\n" for name, value in self.settings.items()))
        java = ["java", "-XX:+UseParallelGC", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-cp", self.class_path]
        usage = run_process([*java, "DebeziumEmbedded", str(settings), str(events)], times)
        seconds, since_first_event = map(float, times.read_text().split())
        return replace(usage, seconds=seconds), since_first_event
