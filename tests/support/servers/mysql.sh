# shellcheck shell=bash disable=SC2154
# MySQL 8.4 with a row binlog and GTIDs. `root` has no password.

mysqld=("$cache/mysql/bin/mysqld" --no-defaults --user="$(id -un)" --datadir="$data/db")
client=$cache/mysql-client/bin/mysql

install_programs() {
  from_conda mysql mysql-server=8.4
  from_conda mysql-client mysql-client
}

prepare() { "${mysqld[@]}" --initialize-insecure; }

start() {
  launch "${mysqld[@]}" --bind-address=127.0.0.1 --port="$(port sql)" --mysqlx=OFF --socket="$data/socket" \
    --server-id=1 --log-bin=binlog --gtid-mode=ON --enforce-gtid-consistency=ON --character-set-server=utf8mb4 \
    --default-time-zone=+00:00 --innodb-buffer-pool-size=64M
}

is_ready() { "$client" --no-defaults --host=127.0.0.1 --port="$(port sql)" --user=root --execute="SELECT 1"; }

variables() {
  show MYSQL_URL "mysql://root@127.0.0.1:$(port sql)"
  show MYSQL_CLIENT "$client"
}
