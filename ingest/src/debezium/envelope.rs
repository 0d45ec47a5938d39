//! The members of a change event, and the time and position in its `source`.

use std::ops::Range;

use afterimage_model::time::{MILLISECOND, SECOND};
use afterimage_model::{ChangeId, Column, Gtid, Micros, Position};

use crate::decoder::Provenance;
use crate::json::{Cursor, Malformed, SchemaCache, integer, unquoted};

/// Events of a few kinds may take turns.
const KNOWN_TAILS: usize = 4;
const MAX_TAIL_BYTES: usize = 1024;

#[derive(Clone, Copy)]
pub(super) enum Member {
    Op,
    Before,
    After,
    Patch,
    Filter,
    UpdateDescription,
    /// When the connector handled it.
    HandledMs,
    Connector,
    Snapshot,
    ConnectorName,
    Database,
    Table,
    ReplicaSet,
    TsSec,
    TsMs,
    TsUs,
    WallTime,
    Ord,
    ServerId,
    Gtid,
    File,
    Pos,
    Row,
}

const MEMBERS: usize = Member::Row as usize + 1;

/// One for each [`Member`]; empty for one that is missing or null.
pub(super) type Spans = [Range<u32>; MEMBERS];

pub(super) struct Envelope<'a> {
    bytes: &'a [u8],
    spans: Spans,
    has_schema: bool,
}

/// Reads envelopes, and remembers what the next one is likely to repeat.
#[derive(Clone, Default)]
pub(super) struct EnvelopeReader {
    pub schemas: SchemaCache,
    /// The latest first.
    tails: Vec<Tail>,
}

/// An event from its `source` to its end. The next one's mostly differs only in digits, which moves no member.
#[derive(Clone)]
struct Tail {
    bytes: Vec<u8>,
    in_payload: bool,
    /// From the start of `bytes`.
    members: Vec<(usize, Range<u32>)>,
}

/// Why the walk of an envelope has ended early.
enum Stop {
    Malformed,
    Tombstone,
    /// The rest is this known tail, from this place on.
    Known {
        tail: usize,
        start: usize,
    },
}

impl From<Malformed> for Stop {
    fn from(_: Malformed) -> Self {
        Stop::Malformed
    }
}

impl EnvelopeReader {
    /// `None` for a tombstone.
    pub fn read<'a>(&mut self, value: Option<&'a [u8]>, columns: &[Column]) -> Result<Option<Envelope<'a>>, String> {
        let Some(bytes) = value.map(<[u8]>::trim_ascii).filter(|value| !matches!(*value, b"null" | b"")) else {
            return Ok(None);
        };
        let mut envelope = Envelope { bytes, spans: Default::default(), has_schema: false };
        let (mut cursor, mut tail) = (Cursor::new(bytes), None);
        let walked = cursor.each(*b"{}", |cursor| match cursor.name()? {
            b"schema" => {
                // What follows a tail is taken from the known one, which a schema cannot be.
                (envelope.has_schema, tail) = (true, None);
                Ok(self.schemas.read(cursor, columns, schema_of_after)?)
            }
            b"payload" if cursor.peek() == Some(b'{') => {
                cursor.each(*b"{}", |cursor| self.member(cursor.name()?, cursor, &mut envelope, &mut tail, true))
            }
            b"payload" if cursor.peek() == Some(b'n') => Err(Stop::Tombstone),
            name => self.member(name, cursor, &mut envelope, &mut tail, false),
        });
        match walked.and_then(|()| Ok(cursor.expect_end()?)) {
            Ok(()) => tail.into_iter().for_each(|(start, in_payload)| self.remember(&envelope, start, in_payload)),
            Err(Stop::Known { tail, start }) => {
                for (member, span) in &self.tails[tail].members {
                    envelope.spans[*member] = span.start + start as u32..span.end + start as u32;
                }
            }
            Err(Stop::Tombstone) => return Ok(None),
            Err(Stop::Malformed) => return Err(Malformed.into()),
        }
        if envelope.op().is_empty() {
            return Err(
                "it has no \"op\", so it is no Debezium event; for plain rows write VALUE_FORMAT = 'JSON'".into()
            );
        }
        Ok(Some(envelope))
    }

    #[inline]
    fn member(
        &self,
        name: &[u8],
        cursor: &mut Cursor<'_>,
        envelope: &mut Envelope<'_>,
        tail: &mut Option<(usize, bool)>,
        in_payload: bool,
    ) -> Result<(), Stop> {
        if name != b"source" || cursor.peek() != Some(b'{') {
            return Ok(envelope.note(event_member(name), cursor)?);
        }
        let is_known =
            |known: &Tail| known.in_payload == in_payload && equal_but_for_digits(&known.bytes, cursor.rest());
        if let Some(tail) = self.tails.iter().position(is_known) {
            return Err(Stop::Known { tail, start: cursor.at });
        }
        *tail = Some((cursor.at, in_payload));
        cursor.each(*b"{}", |cursor| Ok(envelope.note(source_member(cursor.name()?), cursor)?))
    }

    fn remember(&mut self, envelope: &Envelope<'_>, start: usize, in_payload: bool) {
        if envelope.bytes.len() - start > MAX_TAIL_BYTES {
            return;
        }
        let spare = self.tails.drain((KNOWN_TAILS - 1).min(self.tails.len())..).next();
        let Tail { mut bytes, mut members, .. } =
            spare.unwrap_or(Tail { bytes: Vec::new(), in_payload, members: Vec::new() });
        envelope.bytes[start..].clone_into(&mut bytes);
        let (start, spans) = (start as u32, envelope.spans.iter().enumerate());
        members.clear();
        members.extend(
            spans.filter(|(_, span)| span.start > start).map(|(at, span)| (at, span.start - start..span.end - start)),
        );
        self.tails.insert(0, Tail { bytes, in_payload, members });
    }
}

fn equal_but_for_digits(a: &[u8], b: &[u8]) -> bool {
    let flatten = |byte: u8| if byte.is_ascii_digit() { b'0' } else { byte };
    // With no early exit, the compiler compares many bytes at once.
    a.len() == b.len() && a.iter().zip(b).fold(0, |differing, (&a, &b)| differing | (flatten(a) ^ flatten(b))) == 0
}

fn schema_of_after(schema: &serde_json::Value) -> &serde_json::Value {
    let mut fields = schema["fields"].as_array().into_iter().flatten();
    fields.find(|field| field["field"] == "after").unwrap_or(&serde_json::Value::Null)
}

#[inline]
pub(super) fn event_member(name: &[u8]) -> Option<Member> {
    Some(match name {
        b"op" => Member::Op,
        b"before" => Member::Before,
        b"after" => Member::After,
        b"patch" => Member::Patch,
        b"filter" => Member::Filter,
        b"updateDescription" => Member::UpdateDescription,
        b"ts_ms" => Member::HandledMs,
        _ => return None,
    })
}

pub(super) fn source_member(name: &[u8]) -> Option<Member> {
    Some(match name {
        b"connector" => Member::Connector,
        b"snapshot" => Member::Snapshot,
        b"name" => Member::ConnectorName,
        b"db" => Member::Database,
        b"table" | b"collection" => Member::Table,
        b"rs" => Member::ReplicaSet,
        b"ts_sec" | b"sec" => Member::TsSec,
        b"ts_ms" => Member::TsMs,
        b"ts_us" => Member::TsUs,
        b"wallTime" => Member::WallTime,
        b"ord" => Member::Ord,
        b"server_id" => Member::ServerId,
        b"gtid" => Member::Gtid,
        b"file" => Member::File,
        b"pos" => Member::Pos,
        b"row" => Member::Row,
        _ => return None,
    })
}

impl<'a> Envelope<'a> {
    /// From members that were not JSON's. Their strings need no quotes.
    pub fn of(bytes: &'a [u8], spans: Spans) -> Self {
        Self { bytes, spans, has_schema: false }
    }

    #[inline]
    fn note(&mut self, member: Option<Member>, cursor: &mut Cursor<'_>) -> Result<(), Malformed> {
        let value = cursor.value()?;
        if let Some(member) = member.filter(|_| value[0] != b'n') {
            self.spans[member as usize] = (cursor.at - value.len()) as u32..cursor.at as u32;
        }
        Ok(())
    }

    /// Its raw value, unless it is missing or null.
    #[inline]
    pub fn get(&self, member: Member) -> Option<&'a [u8]> {
        let span = &self.spans[member as usize];
        (!span.is_empty()).then(|| &self.bytes[span.start as usize..span.end as usize])
    }

    /// Its text without any quotes; empty if it is missing.
    #[inline]
    fn word(&self, member: Member) -> &'a [u8] {
        self.get(member).map(|raw| unquoted(raw).unwrap_or(raw)).unwrap_or_default()
    }

    #[inline]
    fn number<T: TryFrom<i128>>(&self, member: Member) -> Option<T> {
        integer(self.get(member)?)
    }

    pub fn op(&self) -> &'a [u8] {
        self.word(Member::Op)
    }

    pub fn is_mongo(&self) -> bool {
        let in_string = |member| self.get(member).is_some_and(|raw| raw[0] == b'"');
        self.word(Member::Connector) == b"mongodb"
            || self.get(Member::UpdateDescription).is_some()
            || [Member::After, Member::Before, Member::Patch, Member::Filter].into_iter().any(in_string)
    }

    /// MongoDB's schema describes only the string around the document.
    pub fn has_row_schema(&self) -> bool {
        self.has_schema && !self.is_mongo()
    }

    /// When the database committed it. Old snapshots give 0, so the connector's own time stands in.
    pub fn time(&self) -> Option<Micros> {
        let in_units =
            |member, unit: Micros| Some(self.number(member).filter(|&count: &Micros| count != 0)?.saturating_mul(unit));
        in_units(Member::WallTime, MILLISECOND)
            .or_else(|| in_units(Member::TsUs, 1))
            .or_else(|| in_units(Member::TsMs, MILLISECOND))
            .or_else(|| in_units(Member::TsSec, SECOND))
            .or_else(|| in_units(Member::HandledMs, MILLISECOND))
    }

    pub fn position(&self) -> Option<Position> {
        let mark = self.word(Member::Snapshot);
        let snapshot = self.op() == b"r" || !matches!(mark, b"" | b"false");
        if self.get(Member::Ord).is_some() {
            let position = Position::Oplog { millis: self.number(Member::TsMs)?, ordinal: self.number(Member::Ord)? };
            return (!snapshot).then_some(position);
        }
        // An incremental snapshot's rows are read at no fixed place in the log.
        let file = Some(self.word(Member::File)).filter(|_| mark != b"incremental")?;
        Some(Position::Binlog {
            server_id: self.number(Member::ServerId).unwrap_or(0),
            file: integer(file.rsplit(|&byte| byte == b'.').next()?)?,
            offset: self.number(Member::Pos)?,
            row: self.number(Member::Row).unwrap_or(0),
            snapshot,
            gtid: Gtid::parse(self.word(Member::Gtid)).filter(|_| !snapshot),
        })
    }

    /// `rows` are its images, where those are no members.
    pub fn change_id(&self, key: Option<&[u8]>, rows: [Option<&[u8]>; 2]) -> Option<ChangeId> {
        // An `after` beside a description is looked up anew for each delivery.
        let after = self.get(Member::UpdateDescription).or(self.get(Member::After));
        let others = [Member::Op, Member::Before, Member::Patch, Member::Filter].map(|member| self.get(member));
        let mut hash = xxhash_rust::xxh3::Xxh3::new();
        [key, after].into_iter().chain(others).chain(rows).flatten().for_each(|part| hash.update(part));
        Some(ChangeId { position: self.position()?, time: self.time().unwrap_or(0), hash: hash.digest128() })
    }

    pub fn is_full_snapshot(&self) -> bool {
        !matches!(self.word(Member::Snapshot), b"" | b"false" | b"incremental")
    }

    pub fn provenance(&self) -> Provenance {
        let names = [Member::ConnectorName, Member::Database, Member::Table, Member::ReplicaSet];
        let hash = |origin: u64, name| origin.rotate_left(17) ^ xxhash_rust::xxh3::xxh3_64(self.word(name));
        let mark = self.word(Member::Snapshot);
        Provenance {
            origin: names.into_iter().fold(0, hash),
            opens_snapshot: mark.starts_with(b"first"),
            closes_snapshot: mark.starts_with(b"last"),
        }
    }
}
