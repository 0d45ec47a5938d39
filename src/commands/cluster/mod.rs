//! `afterimage scheduler`, `afterimage executor` and `--cluster`. Every build knows their flags.

#[cfg_attr(feature = "cluster", path = "present.rs")]
#[cfg_attr(not(feature = "cluster"), path = "absent.rs")]
mod ballista;

use std::net::{SocketAddr, ToSocketAddrs};
use std::num::NonZeroUsize;
use std::sync::Arc;

use afterimage_query::Cluster;

use crate::globals::Globals;
use crate::outcome::{Outcome, WrongCall};

const SCHEDULER: &str = "127.0.0.1:7450";

#[derive(clap::Args)]
#[command(next_help_heading = "Cluster")]
pub struct Client {
    /// The scheduler whose executors run the queries that read more than a few keys
    #[arg(long, env = "AFTERIMAGE_CLUSTER", value_name = "HOST:PORT", value_parser = host_and_port)]
    cluster: Option<(String, u16)>,
    /// Into how many parts each step of such a query is cut; give about twice the executors' cores
    #[arg(long, env = "AFTERIMAGE_PARTITIONS", value_name = "N", default_value_t = 32)]
    #[arg(value_parser = clap::value_parser!(u16).range(2..=4096))]
    partitions: u16,
}

#[derive(clap::Args)]
pub struct SchedulerArgs {
    /// Where executors and clients reach it
    #[arg(long, env = "AFTERIMAGE_LISTEN", value_name = "ADDR", default_value = SCHEDULER, value_parser = own_address)]
    listen: SocketAddr,
    #[command(flatten)]
    trust: Trust,
}

#[derive(clap::Args)]
pub struct ExecutorArgs {
    /// The scheduler to work for
    #[arg(long, env = "AFTERIMAGE_CLUSTER", value_name = "HOST:PORT", default_value = SCHEDULER)]
    #[arg(value_parser = host_and_port)]
    cluster: (String, u16),
    /// Where the others reach it. It also takes the next port; port 0 takes two free ones
    #[arg(long, env = "AFTERIMAGE_LISTEN", value_name = "ADDR", default_value = "127.0.0.1:0")]
    #[arg(value_parser = own_address)]
    listen: SocketAddr,
    /// How many parts it runs at once [default: as many as the cores and --memory allow]
    #[arg(long, env = "AFTERIMAGE_CORES", value_name = "N")]
    cores: Option<NonZeroUsize>,
    #[command(flatten)]
    trust: Trust,
}

#[derive(clap::Args)]
struct Trust {
    /// Listen off loopback, though whoever reaches the port can read the whole store, unencrypted
    #[arg(long, env = "AFTERIMAGE_TRUST_NETWORK")]
    trust_network: bool,
}

impl Client {
    pub fn open(&self) -> anyhow::Result<Option<Arc<dyn Cluster>>> {
        self.cluster.as_ref().map(|scheduler| ballista::client(scheduler, self.partitions.into())).transpose()
    }
}

pub fn scheduler(args: &SchedulerArgs) -> anyhow::Result<Outcome> {
    ballista::scheduler(args.trust.allow(args.listen)?).map(|()| Outcome::Done)
}

pub fn executor(args: &ExecutorArgs, globals: &Globals) -> anyhow::Result<Outcome> {
    ballista::executor(args.trust.allow(args.listen)?, &args.cluster, args.cores, globals).map(|()| Outcome::Done)
}

impl Trust {
    fn allow(&self, address: SocketAddr) -> Result<SocketAddr, WrongCall> {
        if self.trust_network || address.ip().to_canonical().is_loopback() {
            return Ok(address);
        }
        Err(WrongCall::new(format!(
            "other machines could reach {address}, and a cluster has no passwords or encryption; \
             close its ports to all but its members, then give --trust-network"
        )))
    }
}

fn host_and_port(text: &str) -> Result<(String, u16), &'static str> {
    let is_host = |host: &str| !host.is_empty() && !host.contains(['/', '@', '?', '#', ' ']);
    let parts = text.rsplit_once(':').filter(|(host, _)| is_host(host));
    let parts = parts.and_then(|(host, port)| Some((host.to_owned(), port.parse().ok()?)));
    parts.ok_or("write a host and a port, such as 127.0.0.1:7450")
}

/// The others are told this address, so it cannot be a wildcard.
fn own_address(text: &str) -> Result<SocketAddr, &'static str> {
    let address = text.to_socket_addrs().ok().and_then(|mut found| found.next());
    let address = address.filter(|address| !address.ip().is_unspecified());
    address.ok_or("write the one address at which the others reach this machine, and a port, such as 10.0.0.5:7450")
}
