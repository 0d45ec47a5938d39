# shellcheck shell=bash disable=SC2154
# Kafka Connect with Debezium's MySQL connector. Tests start it themselves, each with its own connector settings.

install_programs() {
  require java
  from_maven debezium
}

variables() { show DEBEZIUM_CLASSPATH "$cache/debezium/*"; }
