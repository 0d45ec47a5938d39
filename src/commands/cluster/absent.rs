//! What a build without the feature `cluster` answers.

use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::sync::Arc;

use afterimage_query::Cluster;

use crate::globals::Globals;
use crate::outcome::WrongCall;

pub fn client(_: &(String, u16), _: usize) -> anyhow::Result<Arc<dyn Cluster>> {
    Err(missing())
}

pub fn scheduler(_: SocketAddr) -> anyhow::Result<()> {
    Err(missing())
}

pub fn executor(_: SocketAddr, _: &(String, u16), _: Option<NonZeroUsize>, _: &Globals) -> anyhow::Result<()> {
    Err(missing())
}

fn missing() -> anyhow::Error {
    WrongCall::new(
        "this build has no cluster support; get it with `cargo install --locked --path . --features cluster`",
    )
    .into()
}
