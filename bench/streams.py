"""Streams and aggregates from topic to topic, beside the same topologies in Kafka Streams, ksqlDB's engine.

afterimage is timed as a whole process, and also writes its history. The peer is timed only from having joined its
group to its last output.
"""

import os
import shutil
import uuid
from pathlib import Path

from bench.cargo import BENCH_FOLDER
from bench.measure import BenchError, Usage, median, megabytes, print_table, run_process

JARS = BENCH_FOLDER / "kafka-streams"
HERE = Path(__file__).parent

# Each workload's source, the kind of its result, and its query.
WORKLOADS = {
    "explode": (
        "STREAM input (id STRING KEY, query STRING, facets ARRAY<STRUCT<id STRING, hits INT>>)",
        "STREAM",
        "SELECT id, query, EXPLODE(facets) AS facet FROM input",
    ),
    "session": (
        "STREAM input (id STRING KEY, page STRING, millis INT)",
        "TABLE",
        """SELECT id, COUNT(*) AS n, SUM(millis) AS total FROM input
           WINDOW SESSION (60 SECONDS, GRACE PERIOD 10 MINUTES) GROUP BY id""",
    ),
    "aggregate": (
        "TABLE input (id STRING PRIMARY KEY, seller STRING, stock INT)",
        "TABLE",
        "SELECT seller, COUNT(*) AS n, SUM(stock) AS total FROM input GROUP BY seller",
    ),
}


class KafkaStreams:
    def __init__(self, folder: Path) -> None:
        self.folder, self.cores = folder, str(len(os.sched_getaffinity(0)))
        if not JARS.exists():
            pom = HERE / "kafka-streams.pom.xml"
            run_process(["mvn", "-q", "-B", "-f", pom, "dependency:copy-dependencies", f"-DoutputDirectory={JARS}"])
        run_process(["javac", "-proc:none", "-cp", f"{JARS}/*", "-d", JARS, HERE / "StreamsPeer.java"])

    def java(self, *arguments: str | Path) -> tuple[Usage, str]:
        answer = self.folder / "answer"
        usage = run_process(
            ["java", "-XX:+UseParallelGC", "-cp", f"{JARS}/*:{JARS}", "StreamsPeer", *arguments], answer
        )
        return usage, answer.read_text().strip()

    def run(self, workload: str, source: str, output: str) -> Usage:
        usage, seconds = self.java("run", workload, source, output, self.cores, self.folder / output)
        return Usage(float(seconds), usage.cpu_seconds, usage.peak_bytes)

    def digest(self, workload: str, topic: str) -> str:
        return self.java("digest", workload, topic)[1]


class Contest(KafkaStreams):
    def __init__(self, workload: str, binary: Path, folder: Path) -> None:
        super().__init__(folder)
        self.workload, self.binary, self.input = workload, binary, f"bench-{uuid.uuid4().hex}"

    def ours(self, output: str) -> Usage:
        source, kind, query = WORKLOADS[self.workload]
        pipeline, store = self.folder / "pipeline.sql", self.folder / "store"
        pipeline.write_text(f"""SET 'kafka.bootstrap.servers' = '${{KAFKA}}';
            CREATE {source} WITH (KAFKA_TOPIC = '{self.input}', VALUE_FORMAT = 'JSON');
            CREATE {kind} output WITH (KAFKA_TOPIC = '{output}', PARTITIONS = {self.cores}) AS {query} EMIT CHANGES;""")
        shutil.rmtree(store, ignore_errors=True)
        return run_process([self.binary, "run", pipeline, "--once", "--data", store])

    def peer(self, output: str) -> Usage:
        return self.run(self.workload, self.input, output)


def run(workload: str, binary: Path, folder: Path, records: int, seed: int, runs: int) -> None:
    contest = Contest(workload, binary, folder)
    engines = {"afterimage": contest.ours, "Kafka Streams": contest.peer}
    print(f"{workload}: {records:,} records; {contest.cores} cores and partitions", flush=True)
    try:
        contest.java("load", workload, contest.input, contest.cores, str(records), str(seed))
        usages, digests = {}, {}
        for number, (name, engine) in enumerate(engines.items()):
            outputs = [f"{contest.input}-{number}-{turn}" for turn in range(runs)]
            usages[name] = median([engine(output) for output in outputs])
            digests[name] = contest.digest(workload, outputs[-1])
    finally:
        contest.java("delete", contest.input)
    if len(set(digests.values())) > 1:
        raise BenchError(f"the results differ: {digests}")
    print(f"Both give {digests['afterimage']}.")
    ours = usages["afterimage"].seconds
    print_table(
        ["Engine", "Seconds", "Records a second", "CPU seconds", "Peak memory", "Against afterimage"],
        [
            [
                name,
                f"{usage.seconds:.2f}",
                f"{records / usage.seconds:,.0f}",
                f"{usage.cpu_seconds:.1f}",
                megabytes(usage.peak_bytes),
                f"{usage.seconds / ours:.1f}x",
            ]
            for name, usage in usages.items()
        ],
    )
