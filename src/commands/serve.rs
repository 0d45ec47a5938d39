//! `afterimage serve`: the read-only query service alone.

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use crate::commands::cluster::Client;
use crate::globals::Globals;
use crate::outcome::Outcome;
use crate::serving::Serving;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    serving: Serving,
    #[command(flatten)]
    cluster: Client,
}

pub fn run(args: &Args, globals: &Globals) -> anyhow::Result<Outcome> {
    let mut signals = Signals::new([SIGTERM, SIGINT])?;
    let _server = args.serving.alone(globals, args.cluster.open()?)?;
    signals.forever().next();
    Ok(Outcome::Done)
}
