//! Why the reading of one file ends early.

use std::io;

use crate::IngestError;

pub(super) enum Trouble {
    /// The file is of no use, for this reason. The source goes on with the next.
    SetAside(String),
    /// It is no longer the file that was begun.
    Changed,
    /// It stops in the middle of a record, and may still be being written.
    Unfinished,
    System(io::Error),
    Lasting(IngestError),
}

impl From<io::Error> for Trouble {
    /// An error that is not the system's is a decompressor's.
    fn from(error: io::Error) -> Self {
        match error.raw_os_error() {
            Some(_) => Trouble::System(error),
            None => Trouble::SetAside(format!("it is damaged or cut short ({error})")),
        }
    }
}

impl From<IngestError> for Trouble {
    fn from(error: IngestError) -> Self {
        Trouble::Lasting(error)
    }
}
