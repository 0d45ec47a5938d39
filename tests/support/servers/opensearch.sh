# shellcheck shell=bash disable=SC2154
# One OpenSearch node, which stands for Elasticsearch. Plain HTTP, no authentication.

install_programs() {
  require curl
  from_conda opensearch opensearch=3
}

# The server writes into its home, so each instance has its own.
prepare() {
  cp -r "$cache/opensearch/libexec/opensearch" "$data/home"
  mkdir -p "$data/home/plugins" "$data/home/tmp"
  ((UID != 0)) || chown -R nobody "$data/home"
}

start() {
  local as_user=()
  # It refuses to run as root.
  ((UID != 0)) || as_user=(setpriv --reuid=nobody --regid="$(id -g nobody)" --clear-groups)
  cd "$data/home" || return
  launch env OPENSEARCH_JAVA_HOME="$cache/opensearch/lib/jvm" OPENSEARCH_TMPDIR="$data/home/tmp" \
    OPENSEARCH_JAVA_OPTS="-Xms384m -Xmx384m -XX:TieredStopAtLevel=1" "${as_user[@]}" "$data/home/bin/opensearch" \
    -Ediscovery.type=single-node -Enetwork.host=127.0.0.1 -Ehttp.port="$(port http)" \
    -Etransport.port="$(port transport)" -Ecluster.routing.allocation.disk.threshold_enabled=false
}

is_ready() { curl --silent --fail "http://127.0.0.1:$(port http)/_cluster/health?wait_for_status=yellow"; }

variables() { show ELASTICSEARCH_URL "http://127.0.0.1:$(port http)"; }
