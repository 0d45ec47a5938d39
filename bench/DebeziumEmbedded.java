import io.debezium.embedded.Connect;
import io.debezium.engine.DebeziumEngine;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Properties;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.atomic.AtomicLong;

/**
 * Runs a connector until it has given so many events, and discards them unconverted: {@code DebeziumEmbedded SETTINGS
 * EVENTS}. Prints the seconds from its start, and from its first event, to the last one.
 */
public final class DebeziumEmbedded {
    public static void main(String[] arguments) throws Exception {
        long started = System.nanoTime();
        Properties settings = new Properties();
        settings.load(Files.newBufferedReader(Path.of(arguments[0])));
        AtomicLong left = new AtomicLong(Long.parseLong(arguments[1]));
        AtomicLong first = new AtomicLong();
        CountDownLatch done = new CountDownLatch(1);
        var engine = DebeziumEngine.create(Connect.class)
                .using(settings)
                .using((succeeded, message, error) -> {
                    if (left.get() > 0) {
                        System.err.println(message);
                        Runtime.getRuntime().halt(1);
                    }
                })
                .notifying((events, committer) -> {
                    first.compareAndSet(0, System.nanoTime());
                    if (!events.isEmpty()) {
                        committer.markProcessed(events.get(events.size() - 1));
                    }
                    committer.markBatchFinished();
                    if (left.addAndGet(-events.size()) <= 0) {
                        done.countDown();
                    }
                })
                .build();
        new Thread(engine).start();
        done.await();
        long ended = System.nanoTime();
        System.out.println((ended - started) / 1e9 + " " + (ended - first.get()) / 1e9);
        // Closing stores the offsets, from which a later run goes on.
        engine.close();
        System.exit(0);
    }
}
