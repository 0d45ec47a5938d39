# shellcheck shell=bash disable=SC2154
# The programs that read what afterimage serves: psql, the JDBC driver and Prometheus.

install_programs() {
  from_conda psql postgresql=18
  from_maven jdbc
  from_conda prometheus prometheus
}

variables() {
  show PSQL "$cache/psql/bin/psql"
  show JDBC_CLASSPATH "$cache/jdbc/*"
  show PROMETHEUS "$cache/prometheus/bin/prometheus"
}
