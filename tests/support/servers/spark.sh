# shellcheck shell=bash disable=SC2154
# Apache Spark, which tests run in their own process. It is large, so it stays apart from the other tools.

install_programs() {
  require java python3
  install_once spark pyspark install_pyspark
}

install_pyspark() {
  python3 -m venv "$1"
  "$1/bin/pip" install --quiet pyspark
}

variables() { show SPARK_PYTHON "$cache/spark/bin/python"; }
