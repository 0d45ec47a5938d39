# The shop: three kinds of source, joined, kept with its history, indexed, and on dashboards.
#
#   AFTERIMAGE_TOKEN=... AFTERIMAGE_PASSWORD=... docker compose -f deploy/compose/compose.yaml up --build
#
# The databases have no passwords, so their ports are not published. The others are, on loopback.
name: afterimage-shop

x-afterimage: &afterimage
  build: { context: ../.., dockerfile: deploy/Dockerfile }
  restart: on-failure
  stop_grace_period: 1m

x-servers: &servers
  KAFKA: kafka:9092
  MONGODB_URL: mongodb://mongodb:27017/?replicaSet=rs0

services:
  # Stands in for the shop's own programs.
  shop:
    <<: *afterimage
    command: [run, /etc/afterimage/shop.sql, --http, "off", --pg, "off", --memory, 256MiB]
    environment: *servers
    volumes: ["./shop.sql:/etc/afterimage/shop.sql:ro", "shop:/var/lib/afterimage"]
    depends_on: { mongodb: { condition: service_healthy }, kafka: { condition: service_started } }

  afterimage:
    <<: *afterimage
    command: [run, /etc/afterimage/pipeline.sql, --http, "0.0.0.0:7480", --pg, "0.0.0.0:7432", --memory, 1GiB]
    environment:
      <<: *servers
      MYSQL_URL: mysql://root@mysql:3306
      ELASTICSEARCH_URL: http://opensearch:9200
      AFTERIMAGE_TOKEN: ${AFTERIMAGE_TOKEN:?choose a token for the web page}
      AFTERIMAGE_PASSWORD: ${AFTERIMAGE_PASSWORD:?choose a password for psql and Grafana}
    ports: ["127.0.0.1:7480:7480", "127.0.0.1:7432:7432"]
    volumes: ["./pipeline.sql:/etc/afterimage/pipeline.sql:ro", "afterimage:/var/lib/afterimage"]
    depends_on:
      mongodb: { condition: service_healthy }
      mysql: { condition: service_healthy }
      opensearch: { condition: service_started }

  mongodb:
    image: mongo:8
    command: [mongod, --replSet, rs0, --bind_ip_all]
    volumes: ["mongodb:/data/db"]
    healthcheck:
      test:
        - CMD
        - mongosh
        - --quiet
        - --eval
        - >-
          if (!db.hello().setName) rs.initiate({_id: 'rs0', members: [{_id: 0, host: 'mongodb:27017'}]});
          quit(db.hello().isWritablePrimary ? 0 : 1)
      interval: 3s
      retries: 40

  mysql:
    image: mysql:8.4
    command: [--gtid-mode=ON, --enforce-gtid-consistency=ON]
    environment: { MYSQL_ALLOW_EMPTY_PASSWORD: "yes", MYSQL_DATABASE: market }
    volumes: ["./sellers.sql:/docker-entrypoint-initdb.d/sellers.sql:ro", "mysql:/var/lib/mysql"]
    healthcheck:
      test: [CMD, mysql, --host=127.0.0.1, --execute=SELECT 1 FROM market.sellers]
      interval: 3s
      retries: 40

  kafka:
    image: apache/kafka:4.1.0
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: PLAINTEXT://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:9092
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_LOG_DIRS: /var/lib/kafka/data
    volumes: ["kafka:/var/lib/kafka/data"]

  opensearch:
    image: opensearchproject/opensearch:3
    environment:
      discovery.type: single-node
      DISABLE_SECURITY_PLUGIN: "true"
      DISABLE_INSTALL_DEMO_CONFIG: "true"
      OPENSEARCH_JAVA_OPTS: -Xms512m -Xmx512m
    volumes: ["opensearch:/usr/share/opensearch/data"]

  prometheus:
    image: prom/prometheus:v3.5.0
    configs: [{ source: prometheus, target: /etc/prometheus/prometheus.yml }]
    volumes: ["../prometheus/alerts.yaml:/etc/prometheus/alerts.yaml:ro"]

  grafana:
    image: grafana/grafana:12.1.0
    environment:
      PROMETHEUS_URL: http://prometheus:9090
      ELASTICSEARCH_URL: http://opensearch:9200
      GF_SECURITY_ADMIN_PASSWORD: ${AFTERIMAGE_PASSWORD}
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ../grafana/provisioning:/etc/grafana/provisioning:ro
      - ../grafana/dashboards:/var/lib/grafana/dashboards:ro

configs:
  prometheus:
    content: |
      global: { scrape_interval: 15s, evaluation_interval: 15s }
      rule_files: [alerts.yaml]
      scrape_configs:
        - job_name: afterimage
          authorization:
            credentials: |-
              ${AFTERIMAGE_TOKEN}
          static_configs: [{ targets: ["afterimage:7480"] }]

volumes: { afterimage: {}, shop: {}, kafka: {}, mongodb: {}, mysql: {}, opensearch: {} }
