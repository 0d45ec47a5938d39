import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.time.Duration;
import java.util.*;
import java.util.concurrent.atomic.AtomicLong;
import java.util.stream.Collectors;
import org.apache.kafka.clients.admin.*;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.*;
import org.apache.kafka.streams.*;
import org.apache.kafka.streams.kstream.*;
import org.apache.kafka.streams.processor.api.*;
import org.apache.kafka.streams.state.KeyValueStore;
import org.apache.kafka.streams.state.Stores;

/**
 * The broker's side of the stream benchmarks, and their topologies in Kafka Streams with ksqlDB's defaults: RocksDB,
 * a cache of 10 MB, and a commit every two seconds.
 */
public class StreamsPeer {
    static final ObjectMapper MAPPER = new ObjectMapper();
    static final Serde<String> TEXT = Serdes.String();
    static final Serde<JsonNode> JSON = Serdes.serdeFrom((topic, node) -> write(node), (topic, bytes) -> read(bytes));
    static final Properties CLIENT = new Properties();

    public static void main(String[] args) throws Exception {
        CLIENT.put("bootstrap.servers", System.getenv("KAFKA"));
        try (Admin admin = Admin.create(CLIENT)) {
            switch (args[0]) {
                case "load" -> load(admin, args[1], args[2], number(args[3]), number(args[4]), number(args[5]));
                case "run" -> run(admin, args[1], args[2], args[3], number(args[4]), args[5]);
                case "digest" -> digest(args[1], args[2]);
                case "delete" -> admin.deleteTopics(topics(admin, args[1])).all().get();
                default -> throw new IllegalArgumentException(args[0]);
            }
        }
    }

    static void load(Admin admin, String workload, String topic, int partitions, int records, int seed) throws Exception {
        admin.createTopics(List.of(new NewTopic(topic, partitions, (short) 1))).all().get();
        Random random = new Random(seed);
        // Recent enough for the broker to keep, at a hundred records a second.
        long start = System.currentTimeMillis() - records * 10L;
        try (var producer = new KafkaProducer<>(CLIENT, TEXT.serializer(), JSON.serializer())) {
            for (int at = 0; at < records; at++) {
                ObjectNode value = object();
                String key = "user-" + (at / 20 + random.nextInt(500)) % 50_000;
                switch (workload) {
                    case "explode" -> {
                        var facets = value.put("query", "query " + random.nextInt(9_999)).putArray("facets");
                        for (int left = random.nextInt(7); left > 0; left--) {
                            facets.addObject().put("id", "facet-" + random.nextInt(40)).put("hits", random.nextInt(999));
                        }
                    }
                    case "session" -> value.put("page", "page-" + random.nextInt(999)).put("millis", random.nextInt(9_999));
                    default -> {
                        key = "product-" + random.nextInt(Math.max(records / 5, 1));
                        value.put("seller", "seller-" + random.nextInt(5_000)).put("stock", random.nextInt(999));
                    }
                }
                producer.send(new ProducerRecord<>(topic, null, start + at * 10L, key, value));
            }
        }
    }

    static void topology(StreamsBuilder builder, String workload, String input, String output, AtomicLong lastOutput) {
        var consumed = Consumed.with(TEXT, JSON);
        ForeachAction<Object, JsonNode> note = (key, value) -> lastOutput.set(System.nanoTime());
        switch (workload) {
            case "explode" -> builder.stream(input, consumed)
                    .flatMapValues(search -> {
                        List<JsonNode> uses = new ArrayList<>();
                        search.get("facets").forEach(facet -> uses.add(
                                object().<ObjectNode>set("query", search.get("query")).set("facet", facet)));
                        return uses;
                    })
                    .peek(note)
                    .to(output, Produced.with(TEXT, JSON));
            case "session" -> builder.stream(input, consumed)
                    .groupByKey()
                    .windowedBy(SessionWindows.ofInactivityGapAndGrace(Duration.ofSeconds(60), Duration.ofMinutes(10)))
                    .aggregate(
                            () -> totals(0, 0),
                            (user, view, sum) -> add(sum, 1, view.get("millis").asLong()),
                            (user, a, b) -> add(a, b.get("n").asLong(), b.get("total").asLong()),
                            Materialized.with(TEXT, JSON))
                    .toStream()
                    .peek(note)
                    .to(output, Produced.with(new WindowedSerdes.SessionWindowedSerde<>(TEXT), JSON));
            case "nightly" -> nightly(builder, input, lastOutput).to(output, Produced.with(TEXT, JSON));
            default -> builder.table(input, consumed)
                    .groupBy((id, product) -> KeyValue.pair(product.get("seller").asText(), product), Grouped.with(TEXT, JSON))
                    .aggregate(
                            () -> totals(0, 0),
                            (seller, product, sum) -> add(sum, 1, product.get("stock").asLong()),
                            (seller, product, sum) -> add(sum, -1, -product.get("stock").asLong()),
                            Materialized.with(TEXT, JSON))
                    .filter((seller, sum) -> sum.get("n").asLong() > 0)
                    .toStream()
                    .peek(note)
                    .to(output, Produced.with(TEXT, JSON));
        }
    }

    /**
     * Drops unchanged products by a hash, and looks their seller and category up. Global tables spare it the
     * repartitioning of a foreign-key join, though a seller's change would then not reach its products.
     */
    static KStream<String, JsonNode> nightly(StreamsBuilder builder, String products, AtomicLong lastInput) {
        var consumed = Consumed.with(TEXT, JSON);
        var sellers = builder.globalTable(products.replace("products", "sellers"), consumed);
        var categories = builder.globalTable(products.replace("products", "categories"), consumed);
        builder.addStateStore(Stores.keyValueStoreBuilder(Stores.persistentKeyValueStore("hashes"), TEXT, Serdes.Integer()));
        FixedKeyProcessorSupplier<String, JsonNode, JsonNode> changed = () -> new ContextualFixedKeyProcessor<>() {
            @Override
            public void process(FixedKeyRecord<String, JsonNode> record) {
                KeyValueStore<String, Integer> hashes = context().getStateStore("hashes");
                ObjectNode row = (ObjectNode) record.value().get("after");
                JsonNode syncedAt = row.remove("synced_at");
                Integer hash = row.hashCode();
                if (!hash.equals(hashes.get(record.key()))) {
                    hashes.put(record.key(), hash);
                    context().forward(record.withValue(row.set("synced_at", syncedAt)));
                }
                lastInput.set(System.nanoTime());
            }
        };
        return builder.stream(products, consumed)
                .processValues(changed, "hashes")
                .leftJoin(sellers, (key, row) -> "{\"id\":" + row.get("seller_id") + "}", (row, seller) -> {
                    take(row, seller, Map.of("seller", "name", "seller_country", "country"));
                    return take(row, seller, Map.of("seller_tier", "tier", "commission", "commission"));
                })
                .leftJoin(categories, (key, row) -> "{\"id\":" + row.get("category_id") + "}",
                        (row, category) -> take(row, category, Map.of("category", "name", "department", "department")));
    }

    static JsonNode take(JsonNode row, JsonNode event, Map<String, String> names) {
        names.forEach((name, theirs) -> ((ObjectNode) row).set(name, event == null ? null : event.get("after").get(theirs)));
        return row;
    }

    /** Prints the seconds from having joined its group to its last output, which leaves out the JVM's start. */
    static void run(Admin admin, String workload, String input, String output, int threads, String state) throws Exception {
        admin.createTopics(List.of(new NewTopic(output, threads, (short) 1))).all().get();
        Properties settings = new Properties();
        settings.putAll(CLIENT);
        settings.putAll(Map.of("application.id", output, "state.dir", state, "num.stream.threads", threads));
        settings.putAll(Map.of("commit.interval.ms", 2_000, "statestore.cache.max.bytes", 10_000_000));
        settings.put("producer.compression.type", "snappy");
        AtomicLong started = new AtomicLong(), lastOutput = new AtomicLong();
        StreamsBuilder builder = new StreamsBuilder();
        topology(builder, workload, input, output, lastOutput);
        try (KafkaStreams streams = new KafkaStreams(builder.build(), settings)) {
            streams.setStateListener((now, before) -> started.compareAndSet(0, now == KafkaStreams.State.RUNNING ? System.nanoTime() : 0));
            streams.start();
            // The input goes first: only once that is committed is the repartition topic whole.
            while (!isCommitted(admin, output, List.of(input)) || !isCommitted(admin, output, repartitions(admin, output))) {
                if (streams.state().hasCompletedShutdown()) {
                    throw new IllegalStateException("Kafka Streams has stopped");
                }
                Thread.sleep(500);
            }
        }
        System.out.println((lastOutput.get() - started.get()) / 1e9);
    }

    static List<String> topics(Admin admin, String prefix) throws Exception {
        return admin.listTopics().names().get().stream().filter(name -> name.startsWith(prefix)).toList();
    }

    static List<String> repartitions(Admin admin, String application) throws Exception {
        return topics(admin, application + "-").stream().filter(name -> name.endsWith("-repartition")).toList();
    }

    static boolean isCommitted(Admin admin, String group, List<String> topics) throws Exception {
        var latest = admin.describeTopics(topics).allTopicNames().get().values().stream()
                .flatMap(topic -> topic.partitions().stream().map(it -> new TopicPartition(topic.name(), it.partition())))
                .collect(Collectors.toMap(partition -> partition, partition -> OffsetSpec.latest()));
        var committed = admin.listConsumerGroupOffsets(group).partitionsToOffsetAndMetadata().get();
        return admin.listOffsets(latest).all().get().entrySet().stream().allMatch(end -> {
            var reached = committed.get(end.getKey());
            return end.getValue().offset() <= (reached == null ? 0 : reached.offset());
        });
    }

    /** Prints the count and a checksum of a stream's messages, or of each key's last one. */
    static void digest(String workload, String topic) {
        Map<String, String> rows = new HashMap<>();
        long count = 0, sum = 0;
        try (var consumer = new KafkaConsumer<>(CLIENT, new ByteArrayDeserializer(), JSON.deserializer())) {
            var partitions = consumer.partitionsFor(topic).stream().map(it -> new TopicPartition(topic, it.partition())).toList();
            consumer.assign(partitions);
            consumer.seekToBeginning(partitions);
            var ends = consumer.endOffsets(partitions);
            while (partitions.stream().anyMatch(partition -> consumer.position(partition) < ends.get(partition))) {
                for (var record : consumer.poll(Duration.ofSeconds(1))) {
                    String key = HexFormat.of().formatHex(record.key());
                    if (workload.equals("explode")) {
                        count++;
                        sum += (key + record.value()).hashCode();
                    } else if (workload.equals("nightly")) {
                        // The two spell keys, decimals and times differently.
                        JsonNode row = record.value();
                        rows.put(row.get("id").asText(), "" + row.get("id") + row.get("price").asDouble()
                                + row.get("stock") + row.get("title") + row.get("seller") + row.get("category"));
                    } else {
                        rows.compute(key, (same, old) -> record.value() == null ? null : key + record.value());
                    }
                }
            }
        }
        System.out.println((count + rows.size()) + " rows, checksum " + (sum + rows.values().stream().mapToLong(String::hashCode).sum()));
    }

    static JsonNode totals(long count, long total) {
        return object().put("n", count).put("total", total);
    }

    static JsonNode add(JsonNode sum, long count, long total) {
        return totals(sum.get("n").asLong() + count, sum.get("total").asLong() + total);
    }

    static ObjectNode object() {
        return MAPPER.createObjectNode();
    }

    static int number(String text) {
        return Integer.parseInt(text);
    }

    static byte[] write(JsonNode node) {
        try {
            return node == null ? null : MAPPER.writeValueAsBytes(node);
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }

    static JsonNode read(byte[] bytes) {
        try {
            return bytes == null ? null : MAPPER.readTree(bytes);
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }
}
