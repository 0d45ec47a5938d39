//! The members of a change event, and the time and position in its `source`.

use afterimage_model::time::{MILLISECOND, SECOND};
use afterimage_model::{Column, Gtid, Micros, Position};

use crate::decoder::Provenance;
use crate::json::{Cursor, Malformed, SchemaCache, integer, unquoted};

/// A raw value that is there and not null.
type Raw<'a> = Option<&'a [u8]>;

#[derive(Default)]
pub(super) struct Envelope<'a> {
    pub op: &'a [u8],
    pub before: Raw<'a>,
    pub after: Raw<'a>,
    pub patch: Raw<'a>,
    pub filter: Raw<'a>,
    pub update_description: Raw<'a>,
    /// When the connector handled it.
    handled_ms: Raw<'a>,
    source: Source<'a>,
    has_schema: bool,
    is_tombstone: bool,
}

#[derive(Default)]
struct Source<'a> {
    connector: Raw<'a>,
    snapshot: Raw<'a>,
    /// Of the connector, the database, the table and the replica set.
    names: [&'a [u8]; 4],
    ts_sec: Raw<'a>,
    ts_ms: Raw<'a>,
    ts_us: Raw<'a>,
    wall_time: Raw<'a>,
    ord: Raw<'a>,
    server_id: Raw<'a>,
    gtid: Raw<'a>,
    file: Raw<'a>,
    pos: Raw<'a>,
    row: Raw<'a>,
}

#[inline]
fn raw<'a>(cursor: &mut Cursor<'a>) -> Result<Raw<'a>, Malformed> {
    cursor.value().map(|value| (value[0] != b'n').then_some(value))
}

impl<'a> Envelope<'a> {
    /// `None` for a tombstone.
    pub fn parse(value: Raw<'a>, schemas: &mut SchemaCache, columns: &[Column]) -> Result<Option<Self>, String> {
        let Some(value) = value.map(<[u8]>::trim_ascii).filter(|value| !matches!(*value, b"null" | b"")) else {
            return Ok(None);
        };
        let (mut envelope, mut cursor) = (Envelope::default(), Cursor::new(value));
        cursor.each(*b"{}", |cursor| match cursor.name()? {
            b"schema" => {
                envelope.has_schema = true;
                schemas.read(cursor, columns, |schema| {
                    let mut fields = schema["fields"].as_array().into_iter().flatten();
                    fields.find(|field| field["field"] == "after").unwrap_or(&serde_json::Value::Null)
                })
            }
            b"payload" if cursor.peek() == Some(b'{') => {
                cursor.each(*b"{}", |cursor| envelope.member(cursor.name()?, cursor))
            }
            b"payload" => raw(cursor).map(|payload| envelope.is_tombstone = payload.is_none()),
            name => envelope.member(name, cursor),
        })?;
        cursor.expect_end()?;
        if envelope.op.is_empty() && !envelope.is_tombstone {
            return Err(
                "it has no \"op\", so it is no Debezium event; for plain rows write VALUE_FORMAT = 'JSON'".into()
            );
        }
        Ok((!envelope.is_tombstone).then_some(envelope))
    }

    #[inline]
    fn member(&mut self, name: &[u8], cursor: &mut Cursor<'a>) -> Result<(), Malformed> {
        if name == b"source" && cursor.peek() == Some(b'{') {
            return cursor.each(*b"{}", |cursor| {
                let (name, value) = (cursor.name()?, raw(cursor)?);
                self.source.member(name, value);
                Ok(())
            });
        }
        let value = raw(cursor)?;
        match name {
            b"op" => self.op = value.and_then(unquoted).unwrap_or_default(),
            b"before" => self.before = value,
            b"after" => self.after = value,
            b"patch" => self.patch = value,
            b"filter" => self.filter = value,
            b"updateDescription" => self.update_description = value,
            b"ts_ms" => self.handled_ms = value,
            _ => {}
        }
        Ok(())
    }

    pub fn is_mongo(&self) -> bool {
        let in_string = |raw: Raw<'_>| raw.is_some_and(|raw| raw[0] == b'"');
        self.source.connector == Some(b"\"mongodb\"")
            || self.update_description.is_some()
            || [self.after, self.before, self.patch, self.filter].into_iter().any(in_string)
    }

    /// MongoDB's schema describes only the string around the document.
    pub fn has_row_schema(&self) -> bool {
        self.has_schema && !self.is_mongo()
    }

    /// When the database committed it. Old snapshots give 0, so the connector's own time stands in.
    pub fn time(&self) -> Option<Micros> {
        let Source { wall_time, ts_us, ts_ms, ts_sec, .. } = self.source;
        let given = [
            (wall_time, MILLISECOND),
            (ts_us, 1),
            (ts_ms, MILLISECOND),
            (ts_sec, SECOND),
            (self.handled_ms, MILLISECOND),
        ];
        given
            .into_iter()
            .find_map(|(raw, unit)| Some(integer::<Micros>(raw?).filter(|&count| count != 0)?.saturating_mul(unit)))
    }

    pub fn position(&self) -> Option<Position> {
        let source = &self.source;
        let snapshot = self.op == b"r" || !matches!(self.snapshot_mark(), b"" | b"false");
        if let Some(ord) = source.ord {
            let position = Position::Oplog { millis: integer(source.ts_ms?)?, ordinal: integer(ord)? };
            return (!snapshot).then_some(position);
        }
        // An incremental snapshot's rows are read at no fixed place in the log.
        let file = source.file.and_then(unquoted).filter(|_| self.snapshot_mark() != b"incremental")?;
        Some(Position::Binlog {
            server_id: source.server_id.and_then(integer).unwrap_or(0),
            file: integer(file.rsplit(|&byte| byte == b'.').next()?)?,
            offset: integer(source.pos?)?,
            row: source.row.and_then(integer).unwrap_or(0),
            snapshot,
            gtid: source.gtid.and_then(unquoted).filter(|_| !snapshot).and_then(Gtid::parse),
        })
    }

    pub fn is_full_snapshot(&self) -> bool {
        !matches!(self.snapshot_mark(), b"" | b"false" | b"incremental")
    }

    pub fn provenance(&self) -> Provenance {
        let mark = self.snapshot_mark();
        Provenance {
            origin: self.source.names.iter().fold(1, |seed, name| xxhash_rust::xxh3::xxh3_64_with_seed(name, seed)),
            opens_snapshot: mark.starts_with(b"first"),
            closes_snapshot: mark.starts_with(b"last"),
        }
    }

    fn snapshot_mark(&self) -> &[u8] {
        self.source.snapshot.map(|mark| unquoted(mark).unwrap_or(mark)).unwrap_or_default()
    }
}

impl<'a> Source<'a> {
    #[inline]
    fn member(&mut self, name: &[u8], value: Raw<'a>) {
        match name {
            b"connector" => self.connector = value,
            b"snapshot" => self.snapshot = value,
            b"name" => self.names[0] = value.unwrap_or_default(),
            b"db" => self.names[1] = value.unwrap_or_default(),
            b"table" | b"collection" => self.names[2] = value.unwrap_or_default(),
            b"rs" => self.names[3] = value.unwrap_or_default(),
            b"ts_sec" | b"sec" => self.ts_sec = value,
            b"ts_ms" => self.ts_ms = value,
            b"ts_us" => self.ts_us = value,
            b"wallTime" => self.wall_time = value,
            b"ord" => self.ord = value,
            b"server_id" => self.server_id = value,
            b"gtid" => self.gtid = value,
            b"file" => self.file = value,
            b"pos" => self.pos = value,
            b"row" => self.row = value,
            _ => {}
        }
    }
}
