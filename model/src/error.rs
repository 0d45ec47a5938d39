//! What all crates do with errors.

use std::error::Error;

pub type BoxError = Box<dyn Error + Send + Sync>;

/// An error with its causes, on one line.
pub fn with_causes(error: &dyn Error) -> String {
    std::iter::successors(Some(error), |&error| error.source()).map(ToString::to_string).collect::<Vec<_>>().join(": ")
}
