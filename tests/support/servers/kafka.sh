# shellcheck shell=bash disable=SC2154
# One Apache Kafka broker, with a plain listener and one that needs TLS and SCRAM.

user=afterimage
password=scram-test-secret
java=(java -Xms64m -Xmx512m -XX:+UseSerialGC -XX:TieredStopAtLevel=1 -cp "$cache/kafka/*")

install_programs() {
  require java openssl
  from_maven kafka
}

prepare() {
  make_certificates
  cat >"$data/server.properties" <<EOF
process.roles=broker,controller
node.id=1
log.dirs=$data/topics
listeners=PLAINTEXT://127.0.0.1:$(port plain),SASL_SSL://127.0.0.1:$(port tls),CONTROLLER://127.0.0.1:$(port controller)
listener.security.protocol.map=PLAINTEXT:PLAINTEXT,SASL_SSL:SASL_SSL,CONTROLLER:PLAINTEXT
controller.listener.names=CONTROLLER
controller.quorum.voters=1@127.0.0.1:$(port controller)
ssl.keystore.type=PEM
ssl.keystore.location=$data/broker.pem
sasl.enabled.mechanisms=SCRAM-SHA-512
listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required;
offsets.topic.replication.factor=1
offsets.topic.num.partitions=1
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
transaction.state.log.num.partitions=1
group.initial.rebalance.delay.ms=0
log.cleaner.dedupe.buffer.size=8388608
# Tests replay messages with their original, old timestamps.
log.retention.ms=-1
EOF
  "${java[@]}" kafka.tools.StorageTool format --config "$data/server.properties" --cluster-id afterimage-test-cluster \
    --add-scram "SCRAM-SHA-512=[name=$user,password=$password]"
}

make_certificates() {
  local new=(openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 365)
  "${new[@]}" -subj "/CN=afterimage test CA" -keyout "$data/ca.key" -out "$data/ca.pem"
  "${new[@]}" -subj /CN=broker -keyout "$data/broker.key" -out "$data/broker.crt" -CA "$data/ca.pem" \
    -CAkey "$data/ca.key" -addext subjectAltName=IP:127.0.0.1,DNS:localhost -addext basicConstraints=CA:FALSE
  cat "$data/broker.key" "$data/broker.crt" >"$data/broker.pem"
}

start() {
  : >"$data/log"
  launch "${java[@]}" kafka.Kafka "$data/server.properties"
}

# The ports open before the broker can serve.
is_ready() { grep -q "Kafka Server started" "$data/log"; }

variables() {
  show KAFKA "127.0.0.1:$(port plain)"
  show KAFKA_TLS "127.0.0.1:$(port tls)"
  show KAFKA_CA "$data/ca.pem"
  show KAFKA_USER "$user"
  show KAFKA_PASSWORD "$password"
}
