# shellcheck shell=bash disable=SC2154
# Helm, a Kubernetes API server with its etcd, and Compose, which reads a file without an engine. A test starts them.

install_programs() {
  require openssl
  from_conda helm kubernetes-helm=4
  from_conda kubernetes kubernetes-server=1.34
  from_conda etcd etcd=3
  from_conda compose docker-compose=5
}

variables() {
  show HELM "$cache/helm/bin/helm"
  show KUBE_APISERVER "$cache/kubernetes/bin/kube-apiserver"
  show ETCD "$cache/etcd/bin/etcd"
  show COMPOSE "$cache/compose/bin/docker-compose"
}
