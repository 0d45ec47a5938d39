//! The flags that every command takes.

use std::path::PathBuf;
use std::sync::Arc;

use afterimage_history::{Snapshot, Store};
use afterimage_query::{QueryError, Service};
use bytesize::ByteSize;
use sysinfo::System;

use crate::outcome::WrongCall;

const DEFAULT_STORE: &str = "afterimage-data";
/// Where the machine does not tell its size.
const FALLBACK_MEMORY: ByteSize = ByteSize::gib(1);
const LEAST_MEMORY: ByteSize = ByteSize::mib(128);

#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Store and memory")]
pub struct Globals {
    /// The store: a folder or an s3:// URL [default: ./afterimage-data]
    #[arg(long, global = true, env = "AFTERIMAGE_DATA", value_name = "DIR|URL")]
    pub data: Option<String>,
    /// The local cache; deleting it loses nothing [default: state/ in a local store]
    #[arg(long, global = true, env = "AFTERIMAGE_STATE", value_name = "DIR")]
    pub state: Option<PathBuf>,
    /// The memory to stay within, such as 1GiB [default: half of what the machine or container has]
    #[arg(long, global = true, env = "AFTERIMAGE_MEMORY", value_name = "SIZE", value_parser = parse_memory)]
    pub memory: Option<ByteSize>,
}

impl Globals {
    pub fn store(&self) -> anyhow::Result<Store> {
        Ok(Store::open(self.data.as_deref().unwrap_or(DEFAULT_STORE))?)
    }

    pub fn query_service(&self) -> anyhow::Result<Service> {
        Ok(Service::new(self.store()?, self.memory_bytes() as u64)?)
    }

    pub fn state_folder(&self, store: &Store) -> anyhow::Result<PathBuf> {
        let in_store = || store.local_path().map(|store| store.join("state"));
        let needed = || WrongCall::new("a store that is not a local folder needs --state DIR for its local cache");
        Ok(self.state.clone().or_else(in_store).ok_or_else(needed)?)
    }

    pub fn memory_bytes(&self) -> usize {
        let half_of_machine = || {
            let Ok(mut system) = System::new() else { return FALLBACK_MEMORY.as_u64() };
            system.refresh_memory();
            system.cgroup_limits().map_or(u64::MAX, |limits| limits.total_memory).min(system.total_memory()) / 2
        };
        self.memory.map_or_else(half_of_machine, |size| size.as_u64()).max(LEAST_MEMORY.as_u64()) as usize
    }
}

/// For a command that needs the store to exist.
pub fn newest(store: &Store) -> anyhow::Result<Arc<Snapshot>> {
    Ok(store.snapshot()?.ok_or_else(|| QueryError::NoStore(store.location().to_owned()))?)
}

fn parse_memory(text: &str) -> Result<ByteSize, String> {
    let size = text.parse().ok().filter(|&size| size >= LEAST_MEMORY);
    size.ok_or_else(|| "write a size of at least 128MiB, such as 1GiB".to_owned())
}
