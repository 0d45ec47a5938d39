//! MongoDB deployments that a test has to itself. Their processes are killed when they are dropped.

use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::OpenOptionsExt;
use std::process::Command;

use mongodb::bson::{Document, doc};
use tempfile::TempDir;

use super::Mongo;
use crate::harness::{Service, wait_for};
use crate::servers::variable;

pub struct Node {
    pub address: String,
    _process: Service,
    _folder: TempDir,
}

impl Node {
    pub fn mongod(arguments: &[&str]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let mut command = program("mongod");
        command.args(["--wiredTigerCacheSizeGB", "0.25", "--dbpath"]).arg(folder.path());
        // Idle shards hold a change stream up until their next such write.
        command.args(["--setParameter", "periodicNoopIntervalSecs=1"]).args(arguments);
        if arguments.contains(&"--auth") {
            let key = folder.path().join("key");
            fs::File::options().create_new(true).write(true).mode(0o600).open(&key).unwrap();
            fs::write(&key, "membersonly").unwrap();
            command.arg("--keyFile").arg(key);
        }
        Self::start(command, folder)
    }

    fn start(mut command: Command, folder: TempDir) -> Self {
        // Below the range of outgoing connections, so that none of them takes the port meanwhile.
        let mut ports = std::iter::repeat_with(|| fastrand::u16(10_000..32_000));
        let port = ports.find(|&port| TcpListener::bind(("127.0.0.1", port)).is_ok()).unwrap().to_string();
        command.args(["--port", &port]);
        let _process = Service::start(&mut command, folder.path().join("log"));
        Self { address: format!("127.0.0.1:{port}"), _process, _folder: folder }
    }

    pub fn direct(&self) -> Mongo {
        let mongo = Mongo::at(&format!("mongodb://{}/?directConnection=true", self.address));
        wait_for(|| mongo.admin(doc! {"hello": 1}));
        mongo
    }

    pub fn is_primary(&self) -> bool {
        self.direct().admin(doc! {"hello": 1}).is_ok_and(|hello| hello.get_bool("isWritablePrimary").unwrap())
    }
}

fn program(name: &str) -> Command {
    let mut command = Command::new(format!("{}/{name}", variable("MONGODB_PROGRAMS")));
    command.args([
        "--bind_ip",
        "127.0.0.1",
        "--nounixsocket",
        "--setParameter",
        "diagnosticDataCollectionEnabled=false",
    ]);
    command
}

pub struct ReplicaSet {
    name: String,
    pub nodes: Vec<Node>,
}

impl ReplicaSet {
    pub fn start(name: &str, members: usize, arguments: &[&str]) -> Self {
        // The default is a share of the disk.
        let size = if arguments.contains(&"--oplogSize") { &[][..] } else { &["--oplogSize", "256"] };
        let arguments = [&["--replSet", name], size, arguments].concat();
        let nodes: Vec<_> = (0..members).map(|_| Node::mongod(&arguments)).collect();
        let clients: Vec<_> = nodes.iter().map(Node::direct).collect();
        let members: Vec<Document> =
            (0..).zip(&nodes).map(|(id, node)| doc! {"_id": id, "host": &node.address}).collect();
        let settings = doc! {"heartbeatIntervalMillis": 500, "electionTimeoutMillis": 3_000};
        clients[0].admin(doc! {"replSetInitiate": {"_id": name, "members": members, "settings": settings}}).unwrap();
        let set = Self { name: name.to_owned(), nodes };
        set.primary();
        set
    }

    /// Waits until there is one.
    pub fn primary(&self) -> usize {
        wait_for(|| self.nodes.iter().position(Node::is_primary).ok_or("no primary".into()))
    }

    pub fn url(&self) -> String {
        format!("mongodb://{}/?replicaSet={}", self.addresses(), self.name)
    }

    fn seed(&self) -> String {
        format!("{}/{}", self.name, self.addresses())
    }

    fn addresses(&self) -> String {
        self.nodes.iter().map(|node| node.address.as_str()).collect::<Vec<_>>().join(",")
    }
}

/// The shards `east` and `west` behind one router.
pub struct Sharded {
    router: Node,
    _sets: [ReplicaSet; 3],
}

impl Sharded {
    pub fn start() -> Self {
        let roles = [("config", "--configsvr"), ("east", "--shardsvr"), ("west", "--shardsvr")];
        let sets = std::thread::scope(|scope| {
            roles
                .map(|(name, role)| scope.spawn(move || ReplicaSet::start(name, 1, &[role])))
                .map(|set| set.join().unwrap())
        });
        let mut command = program("mongos");
        command.args(["--configdb", &sets[0].seed()]);
        let router = Node::start(command, tempfile::tempdir().unwrap());
        let client = router.direct();
        for shard in &sets[1..] {
            wait_for(|| client.admin(doc! {"addShard": shard.seed(), "name": &shard.name}));
        }
        Self { router, _sets: sets }
    }

    pub fn url(&self) -> String {
        format!("mongodb://{}/", self.router.address)
    }
}
