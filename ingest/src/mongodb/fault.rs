//! What to do about each of the driver's errors.

use mongodb::error::{Error, ErrorKind};

use crate::IngestError;

const UNAUTHORIZED: i32 = 13;
/// `InvalidResumeToken`, `ChangeStreamFatalError` (the token is not in the oplog), `ChangeStreamHistoryLost`.
const HISTORY_LOST: [i32; 3] = [260, 280, 286];
/// `BSONObjectTooLarge`, and a part of a split event that is still too large.
const EVENT_TOO_LARGE: [i32; 2] = [10334, 7_182_500];
/// `QueryPlanKilled` (by a drop or a rename), `SnapshotTooOld`, `SnapshotUnavailable`, `StaleChunkHistory`,
/// `MigrationConflict`.
const SNAPSHOT_LOST: [i32; 5] = [175, 239, 246, 250, 272];
/// Elections, shutdowns, time-outs, overload, lost cursors, and a router's stale view of its shards.
const PASSING: [i32; 28] = [
    6, 7, 24, 43, 50, 63, 89, 91, 112, 133, 134, 136, 150, 189, 202, 234, 237, 249, 262, 462, 9001, 10107, 11600,
    11601, 11602, 13388, 13435, 13436,
];

pub(super) enum Fault {
    /// Try again soon, from the same place.
    Passing(String),
    /// The server can no longer read at that cluster time.
    SnapshotLost(String),
    /// The stream cannot go on from its place.
    Gap(String),
    Lasting(IngestError),
}

impl Fault {
    pub fn setup(message: impl Into<String>) -> Self {
        Fault::Lasting(IngestError::Setup(message.into()))
    }

    pub fn gap(cause: &str) -> Self {
        Fault::Gap(cause.to_owned())
    }

    pub fn foreign() -> Self {
        Fault::gap("this is not the collection that was read before, and its oplog does not tell of the change")
    }

    /// For a caller that does not try again.
    pub fn into_error(self) -> IngestError {
        match self {
            Fault::Passing(reason) | Fault::SnapshotLost(reason) => {
                IngestError::Setup(format!("could not reach MongoDB: {reason}; check 'mongodb.url'"))
            }
            Fault::Gap(cause) => {
                IngestError::Gap(format!("{cause}; `afterimage resnapshot` copies the collection again"))
            }
            Fault::Lasting(error) => error,
        }
    }

    /// A reply lacks something that every server sends.
    pub fn lacks(member: &str) -> Self {
        Fault::setup(format!("the server's reply has no valid {member}; is it MongoDB?"))
    }

    /// Its messages never hold the URL, of which the driver's own may quote a part.
    pub fn of(error: &Error, database: &str) -> Self {
        match &*error.kind {
            ErrorKind::Command(refusal) => {
                let (code, told) = (refusal.code, format!("{} ({})", refusal.message, refusal.code_name));
                if code == UNAUTHORIZED {
                    Fault::setup(format!(
                        "the user in 'mongodb.url' needs the actions find, changeStream and listCollections; grant \
                         them with db.grantRolesToUser(USER, [{{role: \"read\", db: {database:?}}}])"
                    ))
                } else if HISTORY_LOST.contains(&code) {
                    Fault::gap("the oplog no longer holds the next change")
                } else if EVENT_TOO_LARGE.contains(&code) {
                    Fault::gap("the next change is too large for the server to send")
                } else if SNAPSHOT_LOST.contains(&code) {
                    Fault::SnapshotLost(told)
                } else if PASSING.contains(&code) || error.contains_label("ResumableChangeStreamError") {
                    Fault::Passing(told)
                } else {
                    Fault::setup(format!("MongoDB refused to be read: {told}"))
                }
            }
            ErrorKind::Authentication { .. } => {
                Fault::setup("MongoDB refused the login; check the user, password and authSource in 'mongodb.url'")
            }
            ErrorKind::InvalidArgument { .. } => Fault::setup(
                "'mongodb.url' is not a valid connection string, such as 'mongodb://user:password@host/?replicaSet=rs0'; \
                 percent-encode any of : / ? # [ ] @ in a password",
            ),
            ErrorKind::ServerSelection { message, .. } => {
                // The rest describes the whole topology.
                let cause = message.split_once("Error: Kind: ").and_then(|(_, rest)| rest.split(", labels").next());
                Fault::Passing(cause.unwrap_or("no suitable server answers").to_owned())
            }
            kind @ (ErrorKind::Io(_) | ErrorKind::ConnectionPoolCleared { .. } | ErrorKind::DnsResolve { .. }) => {
                Fault::Passing(kind.to_string())
            }
            kind => Fault::setup(format!("could not read from MongoDB: {kind}")),
        }
    }
}
