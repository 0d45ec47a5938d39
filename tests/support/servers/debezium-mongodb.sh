# shellcheck shell=bash disable=SC2154
# Debezium's embedded engine for MongoDB. Only the benchmarks use it, so it is installed only by name.

install_programs() {
  require java
  from_maven debezium-mongodb
}

variables() { show DEBEZIUM_EMBEDDED_CLASSPATH "$cache/debezium-mongodb/*"; }
