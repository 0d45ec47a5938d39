//! The rows of one event of the log.

use afterimage_model::{Key, RowBuilder};
use itertools::Itertools;

use super::table_map::Shape;
use crate::mysql::change::{Address, Change, Declared, Image, Misfit, New, Piece, Read};
use crate::mysql::server::quoted;
use crate::mysql::value::{Bytes, Datum, Kind, Unreadable, apply_diffs};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::mysql) enum Operation {
    Insert,
    Update,
    /// Its JSON columns may hold edits in place of values.
    PartialUpdate,
    Delete,
}

/// A column in a row's image. Absent is not NULL.
#[derive(Clone, Copy, PartialEq)]
enum Slot<'a> {
    Absent,
    Null,
    Value(&'a [u8]),
    JsonDiffs(&'a [u8]),
}

/// A row's images before and after its change. The one that it lacks is all absent.
struct Images<'a> {
    shape: &'a Shape,
    declared: &'a Declared,
    before: &'a [Slot<'a>],
    after: &'a [Slot<'a>],
}

const SEND_WHOLE_ROWS: &str = "set binlog_row_image = FULL and binlog_row_value_options = ''";

impl Operation {
    /// With whether the event has the extra header of the second version.
    pub fn of_event(event_type: u8) -> Option<(Operation, bool)> {
        let operation = match event_type {
            23 | 30 => Operation::Insert,
            24 | 31 => Operation::Update,
            25 | 32 => Operation::Delete,
            39 => Operation::PartialUpdate,
            _ => return None,
        };
        Some((operation, event_type >= 30))
    }
}

/// `None` if the event is malformed.
pub(in crate::mysql) fn changes(
    event_type: u8,
    event: &[u8],
    shape: &Shape,
    declared: &Declared,
    with_old_rows: bool,
) -> Option<Vec<Change>> {
    let (mut changes, mut out) = (Vec::new(), RowBuilder::default());
    each_row(event_type, event, &shape.columns, |operation, before, after| {
        changes.push(Images { shape, declared, before, after }.change(operation, with_old_rows, &mut out));
    })?;
    Some(changes)
}

/// Whether an update gives this column another value in any row. `None` if the event is malformed.
pub(super) fn changes_column(event_type: u8, event: &[u8], columns: &[Kind], at: usize) -> Option<bool> {
    let mut is_changed = false;
    each_row(event_type, event, columns, |_, before, after| {
        is_changed |= after.get(at).is_none_or(|new| *new != Slot::Absent && *new != before[at]);
    })?;
    Some(is_changed)
}

#[inline]
fn each_row<'a>(
    event_type: u8,
    event: &'a [u8],
    columns: &[Kind],
    mut visit: impl FnMut(Operation, &[Slot<'a>], &[Slot<'a>]),
) -> Option<()> {
    let (operation, has_extra) = Operation::of_event(event_type)?;
    let mut input = Bytes(event.get(8..)?);
    if has_extra {
        input.number(2).and_then(|length| input.take(length.checked_sub(2)?))?;
    }
    let width = input.packed().filter(|&width| width == columns.len())?;
    let mut present = |is_there: bool| if is_there { input.take(width.div_ceil(8)).map(Some) } else { Some(None) };
    let (in_before, in_after) = (present(operation != Operation::Insert)?, present(operation != Operation::Delete)?);

    let (mut before, mut after) = (vec![Slot::Absent; width], vec![Slot::Absent; width]);
    while !input.0.is_empty() {
        let left = input.0.len();
        if let Some(present) = in_before {
            read_image(&mut input, columns, present, false, &mut before)?;
        }
        if let Some(present) = in_after {
            read_image(&mut input, columns, present, operation == Operation::PartialUpdate, &mut after)?;
        }
        (input.0.len() < left).then(|| visit(operation, &before, &after))?;
    }
    Some(())
}

#[inline]
fn bit(bits: &[u8], at: usize) -> bool {
    bits.get(at / 8).is_some_and(|byte| byte >> (at % 8) & 1 == 1)
}

fn read_image<'a>(
    input: &mut Bytes<'a>,
    columns: &[Kind],
    present: &[u8],
    may_have_diffs: bool,
    slots: &mut [Slot<'a>],
) -> Option<()> {
    let is_json = |kind: &Kind| matches!(kind, Kind::Json { .. });
    let mut diffs: &[u8] = &[];
    if may_have_diffs && input.packed()? & 1 == 1 {
        diffs = input.take(columns.iter().filter(|kind| is_json(kind)).count().div_ceil(8))?;
    }
    let nulls = input.take((0..columns.len()).filter(|&at| bit(present, at)).count().div_ceil(8))?;
    let (mut given, mut jsons) = (0, 0);
    for (at, kind) in columns.iter().enumerate() {
        if bit(present, at) {
            slots[at] = match (bit(nulls, given), is_json(kind) && bit(diffs, jsons)) {
                (true, _) => Slot::Null,
                (false, true) => Slot::JsonDiffs(kind.take(input)?),
                (false, false) => Slot::Value(kind.take(input)?),
            };
            given += 1;
        }
        jsons += usize::from(is_json(kind));
    }
    Some(())
}

/// What the log says of a declared column.
enum Told<'a> {
    Value(Read<'a>),
    Nothing,
    JsonDiffs(&'a [u8]),
    UnknownLabel,
}

impl<'a> Images<'a> {
    #[inline]
    fn told(&self, image: &[Slot<'a>], at: usize) -> Told<'a> {
        let Some(source) = self.shape.sources[at] else { return Told::Value(Some(Datum::Null)) };
        match image[source] {
            Slot::Absent => Told::Nothing,
            Slot::Null => Told::Value(Some(Datum::Null)),
            Slot::JsonDiffs(diffs) => Told::JsonDiffs(diffs),
            Slot::Value(raw) => match self.shape.columns[source].read(raw) {
                Ok(value) => Told::Value(Some(value)),
                Err(Unreadable::Invalid) => Told::Value(None),
                Err(Unreadable::UnknownLabel) => Told::UnknownLabel,
            },
        }
    }

    /// After the change, with what the image before it adds.
    #[inline]
    fn told_after(&self, at: usize) -> Told<'a> {
        match self.told(self.after, at) {
            Told::Nothing => self.told(self.before, at),
            Told::JsonDiffs(diffs) => match self.told(self.before, at) {
                Told::Value(Some(Datum::Json(old))) => Told::Value(apply_diffs(old, diffs).map(Datum::Json)),
                _ => Told::JsonDiffs(diffs),
            },
            told => told,
        }
    }

    #[inline]
    fn fit(&self, at: usize, told: Told<'_>, is_insert: bool, out: &mut RowBuilder) -> Result<(), String> {
        let name = || &self.declared.schema.columns[at].name;
        match (told, &self.shape.defaults[at]) {
            (Told::Value(value), _) => self.declared.fit(at, value, out),
            (Told::Nothing, Some(default)) if is_insert => {
                out.sequence(default.bytes());
                Ok(())
            }
            (Told::UnknownLabel, _) => {
                Err(format!("the log does not spell the label of {}; set binlog_row_metadata = FULL", name()))
            }
            _ => Err(format!("the log leaves out {}; {SEND_WHOLE_ROWS}", name())),
        }
    }

    fn change(&self, operation: Operation, with_old_row: bool, out: &mut RowBuilder) -> Change {
        let is_insert = operation == Operation::Insert;
        let before = |at, out: &mut RowBuilder| self.fit(at, self.told(self.before, at), false, out);
        let old_key = (!is_insert).then(|| self.declared.key(before, out)).transpose();
        let old = (with_old_row && !is_insert).then(|| self.declared.image(out, before).ok()).flatten();
        let new = match (&old_key, operation) {
            (Ok(_), Operation::Delete) => New::Gone,
            (Err(reason), Operation::Delete) => {
                New::Misfit(Misfit { key: None, reason: reason.clone(), record: Vec::new() })
            }
            _ => self.whole(is_insert, out).map_or_else(|reason| self.not_whole(is_insert, reason, out), New::Whole),
        };
        Change { old_key: old_key.ok().flatten(), old, new }
    }

    fn whole(&self, is_insert: bool, out: &mut RowBuilder) -> Result<Image, String> {
        self.declared.image(out, |at, out| self.fit(at, self.told_after(at), is_insert, out))
    }

    fn not_whole(&self, is_insert: bool, reason: String, out: &mut RowBuilder) -> New {
        let value = |at| match self.told_after(at) {
            Told::Value(value) => value,
            _ => None,
        };
        let misfit =
            |key: Option<Key>, reason| New::Misfit(Misfit { key, reason, record: self.declared.record(value) });
        let key = match self.declared.key(|at, out| self.fit(at, self.told_after(at), false, out), out) {
            Ok(key) => key,
            Err(reason) => return misfit(None, reason),
        };
        let (mut pieces, mut is_unknown) = (Vec::new(), is_insert);
        for at in 0..self.shape.sources.len() {
            out.clear();
            match self.told_after(at) {
                Told::Value(value) => match self.declared.fit(at, value, out) {
                    Ok(()) => pieces.push(Piece::Set(out.finish())),
                    Err(reason) => return misfit(Some(key), reason),
                },
                Told::Nothing => pieces.push(Piece::Unchanged),
                Told::JsonDiffs(diffs) => pieces.push(Piece::JsonDiffs(diffs.to_vec())),
                Told::UnknownLabel => is_unknown = true,
            }
        }
        let parts = self.declared.schema.key.iter().zip(&self.shape.key_names);
        let equal = |(&at, name): (&usize, &String)| Some(format!("{} = {}", quoted(name), value(at)?.to_sql()));
        let address = Address { key, condition: parts.filter_map(equal).join(" AND ") };
        if is_unknown { New::Unknown(address, reason) } else { New::Partial(address, pieces) }
    }
}
