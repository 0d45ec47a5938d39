//! Where a change stands in its database's log. Part of the stored format.

use std::cmp::Ordering;
use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Position {
    /// A row of MySQL's binary log. A snapshot row stands just before the place where its stream resumes.
    Binlog { server_id: u32, file: u32, offset: u64, row: u32, snapshot: bool, gtid: Option<Gtid> },
    /// An entry of MongoDB's oplog. `ordinal` restarts each second; one transaction's entries share a position.
    Oplog { millis: i64, ordinal: u32 },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Gtid {
    /// A hash of the server's UUID and tag.
    pub origin: u64,
    pub transaction: u64,
}

const BINLOG_V1: u8 = 1;
const OPLOG_V1: u8 = 2;

impl Gtid {
    /// Reads `uuid:number` or `uuid:tag:number`.
    pub fn parse(text: &[u8]) -> Option<Self> {
        let colon = text.iter().rposition(|&byte| byte == b':')?;
        let digits = Some(&text[colon + 1..]).filter(|digits| (1..20).contains(&digits.len()))?;
        let transaction =
            digits.iter().try_fold(0, |n, &digit| Some(n * 10 + u64::from(char::from(digit).to_digit(10)?)))?;
        Some(Self { origin: Self::hash_origin(&text[..colon]), transaction })
    }

    pub fn hash_origin(origin: &[u8]) -> u64 {
        xxhash_rust::xxh3::xxh3_64(origin)
    }
}

impl Position {
    pub fn is_snapshot(&self) -> bool {
        matches!(self, Position::Binlog { snapshot: true, .. })
    }

    /// The order of two changes, where their positions prove it. Those of different logs do not compare.
    pub fn order(&self, other: &Position) -> Option<Ordering> {
        match (*self, *other) {
            (
                Position::Binlog { server_id, file, offset, row, snapshot, gtid },
                Position::Binlog { server_id: its_id, file: its_file, offset: its_offset, row: its_row, .. },
            ) => {
                let its_snapshot = other.is_snapshot();
                let in_log = (file, offset, !snapshot, row).cmp(&(its_file, its_offset, !its_snapshot, its_row));
                match (gtid, other.gtid()) {
                    // A snapshot names no server.
                    _ if snapshot || its_snapshot => Some(in_log),
                    (Some(a), Some(b)) if a.origin != b.origin => None,
                    (Some(a), Some(b)) if a.transaction != b.transaction => Some(a.transaction.cmp(&b.transaction)),
                    // A transaction never spans files, so another file is another server's copy of it.
                    (Some(_), Some(_)) => (file == its_file).then_some(in_log),
                    _ => (server_id == its_id).then_some(in_log),
                }
            }
            (Position::Oplog { millis, ordinal }, Position::Oplog { millis: its_millis, ordinal: its_ordinal }) => {
                let by_time = millis.cmp(&its_millis);
                if millis.div_euclid(1000) != its_millis.div_euclid(1000) {
                    return Some(by_time);
                }
                // The time may be the wall clock's while the ordinal is the cluster clock's: both must agree.
                let by_ordinal = ordinal.cmp(&its_ordinal);
                (by_time == by_ordinal || by_time.is_eq() || by_ordinal.is_eq()).then_some(by_ordinal)
            }
            _ => None,
        }
    }

    fn gtid(&self) -> Option<Gtid> {
        match self {
            Position::Binlog { gtid, .. } => *gtid,
            Position::Oplog { .. } => None,
        }
    }

    /// Appends a tag for the kind and version, then big-endian fields.
    pub fn write(&self, out: &mut Vec<u8>) {
        match *self {
            Position::Binlog { server_id, file, offset, row, snapshot, gtid } => {
                out.push(BINLOG_V1);
                out.extend_from_slice(&server_id.to_be_bytes());
                out.extend_from_slice(&file.to_be_bytes());
                out.extend_from_slice(&offset.to_be_bytes());
                out.extend_from_slice(&row.to_be_bytes());
                out.push(snapshot.into());
                if let Some(gtid) = gtid {
                    out.extend_from_slice(&gtid.origin.to_be_bytes());
                    out.extend_from_slice(&gtid.transaction.to_be_bytes());
                }
            }
            Position::Oplog { millis, ordinal } => {
                out.push(OPLOG_V1);
                out.extend_from_slice(&millis.to_be_bytes());
                out.extend_from_slice(&ordinal.to_be_bytes());
            }
        }
    }

    /// Reads what [`Position::write`] wrote, and nothing after it.
    pub fn read(mut bytes: &[u8]) -> Option<Position> {
        fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
            let (field, rest) = bytes.split_first_chunk()?;
            *bytes = rest;
            Some(*field)
        }
        let bytes = &mut bytes;
        match take(bytes)? {
            [BINLOG_V1] => Some(Position::Binlog {
                server_id: u32::from_be_bytes(take(bytes)?),
                file: u32::from_be_bytes(take(bytes)?),
                offset: u64::from_be_bytes(take(bytes)?),
                row: u32::from_be_bytes(take(bytes)?),
                snapshot: take(bytes)? == [1],
                gtid: take(bytes).zip(take(bytes)).map(|(origin, transaction)| Gtid {
                    origin: u64::from_be_bytes(origin),
                    transaction: u64::from_be_bytes(transaction),
                }),
            }),
            [OPLOG_V1] => Some(Position::Oplog {
                millis: i64::from_be_bytes(take(bytes)?),
                ordinal: u32::from_be_bytes(take(bytes)?),
            }),
            _ => None,
        }
    }

    fn to_hex(self) -> String {
        let mut bytes = Vec::new();
        self.write(&mut bytes);
        hex::encode(bytes)
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Position::Binlog { file, offset, row, .. } => write!(f, "binlog {file}:{offset}:{row}"),
            Position::Oplog { millis, ordinal } => write!(f, "oplog {millis}:{ordinal}"),
        }
    }
}

impl serde::Serialize for Position {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.to_hex())
    }
}

impl<'de> serde::Deserialize<'de> for Position {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        hex::decode(&text)
            .ok()
            .and_then(|bytes| Position::read(&bytes))
            .ok_or_else(|| serde::de::Error::custom(format!("{text} is not a position")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn binlog(server_id: u32, offset: u64, gtid: &str) -> Position {
        let gtid = Gtid::parse(gtid.as_bytes());
        Position::Binlog { server_id, file: 1, offset, row: 0, snapshot: server_id == 0, gtid }
    }

    #[test]
    fn a_snapshot_stands_before_the_change_at_its_position() {
        assert_eq!(binlog(0, 100, "").order(&binlog(1, 100, "a:1")), Some(Ordering::Less));
        assert_eq!(binlog(0, 100, "").order(&binlog(1, 99, "a:1")), Some(Ordering::Greater));
    }

    #[test]
    fn positions_across_a_failover_compare_only_by_gtid() {
        assert_eq!(binlog(1, 900, "").order(&binlog(2, 100, "")), None);
        assert_eq!(binlog(1, 900, "a:7").order(&binlog(1, 100, "b:1")), None);
        assert_eq!(binlog(1, 900, "a:7").order(&binlog(1, 100, "a:8")), Some(Ordering::Less));
    }

    #[test]
    fn an_ordinal_that_restarted_early_proves_nothing() {
        let oplog = |millis, ordinal| Position::Oplog { millis, ordinal };
        assert_eq!(oplog(10_999, 1).order(&oplog(10_998, 500)), None);
        assert_eq!(oplog(10_998, 499).order(&oplog(10_998, 500)), Some(Ordering::Less));
        assert_eq!(oplog(11_000, 1).order(&oplog(10_998, 500)), Some(Ordering::Greater));
    }

    #[test]
    fn stored_bytes_never_change() {
        let gtid = Some(Gtid { origin: 5, transaction: 6 });
        let cases = [
            (
                Position::Binlog { server_id: 1, file: 2, offset: 3, row: 4, snapshot: false, gtid },
                "0100000001000000020000000000000003000000040000000000000000050000000000000006",
            ),
            (Position::Oplog { millis: 1, ordinal: 2 }, "02000000000000000100000002"),
        ];
        for (position, stored) in cases {
            assert_eq!(position.to_hex(), stored);
            assert_eq!(Position::read(&hex::decode(stored).unwrap()), Some(position));
        }
    }
}
