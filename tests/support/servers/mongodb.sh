# shellcheck shell=bash disable=SC2154
# A MongoDB replica set of one member, since change streams need a replica set.

install_programs() {
  from_conda mongodb mongodb=8
  install_python
}

prepare() { mkdir "$data/db"; }

start() {
  launch "$cache/mongodb/bin/mongod" --replSet rs0 --bind_ip 127.0.0.1 --port "$(port wire)" --nounixsocket \
    --dbpath "$data/db" --wiredTigerCacheSizeGB 0.25 --oplogSize 256 --setParameter diagnosticDataCollectionEnabled=false
}

# The package has no shell, so a driver initiates the set.
is_ready() {
  "$cache/python/bin/python" - "127.0.0.1:$(port wire)" <<'EOF'
import sys, pymongo
admin = pymongo.MongoClient(sys.argv[1], directConnection=True, serverSelectionTimeoutMS=1000).admin
if "setName" not in admin.command("hello"):
    admin.command("replSetInitiate", {"_id": "rs0", "members": [{"_id": 0, "host": sys.argv[1]}]})
sys.exit(not admin.command("hello")["isWritablePrimary"])
EOF
}

variables() {
  show MONGODB_URL "mongodb://127.0.0.1:$(port wire)/?replicaSet=rs0"
  show MONGODB_PROGRAMS "$cache/mongodb/bin"
}
