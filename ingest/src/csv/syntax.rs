//! Where the records and fields of CSV end. Only the few bytes that matter are looked at, which is what lets an
//! unchanged row cost little more than its hash.
//!
//! This is RFC 4180, and beyond it: any line break ends a record, spaces may stand around a quoted field, and a quote
//! inside an unquoted field is text.

use std::borrow::Cow;
use std::ops::Range;

use crate::json::positions;

/// A quoted field is not closed, or goes on after its closing quote.
#[derive(Debug)]
pub(crate) struct StrayQuote;

/// Where the first record of `bytes` ends, and where the next begins. `None` if more bytes are needed to tell.
/// A record with a stray quote ends with its line, so that it does not swallow the good ones after it.
pub(crate) fn record_end(bytes: &[u8], delimiter: u8, is_last: bool) -> Option<(usize, usize)> {
    let mut marks = positions(bytes, [b'"', b'\n', b'\r']);
    let end = loop {
        let Some(at) = marks.next() else { break bytes.len() };
        if bytes[at] != b'"' {
            break at;
        }
        if opens_field(bytes, at, delimiter) {
            match closing_quote(bytes, &mut marks) {
                Some(close) if closes_field(bytes, close, delimiter) => {}
                None if !is_last => return None,
                _ => break memchr::memchr2(b'\n', b'\r', &bytes[at..]).map_or(bytes.len(), |length| at + length),
            }
        }
    };
    match bytes[end..] {
        [b'\r', b'\n', ..] => Some((end, end + 2)),
        [] | [b'\r'] => is_last.then_some((end, bytes.len())),
        _ => Some((end, end + 1)),
    }
}

/// Fills `fields` with the place of each field, quotes included.
#[inline]
pub(crate) fn split(record: &[u8], delimiter: u8, fields: &mut Vec<Range<usize>>) -> Result<(), StrayQuote> {
    fields.clear();
    let (mut marks, mut start) = (positions(record, [b'"', delimiter]), 0);
    while let Some(at) = marks.next() {
        if record[at] == delimiter {
            fields.push(start..at);
            start = at + 1;
        } else if opens_field(record, at, delimiter) {
            closing_quote(record, &mut marks).filter(|&at| closes_field(record, at, delimiter)).ok_or(StrayQuote)?;
        }
    }
    fields.push(start..record.len());
    Ok(())
}

/// What a field from [`split`] says. A line break in it is `\n`, whichever system saved the file.
#[inline]
pub(crate) fn content(field: &[u8], is_padded: bool) -> Result<Cow<'_, str>, String> {
    let text = simdutf8::basic::from_utf8(field)
        .map_err(|_| "it is not UTF-8 text; if the file has another encoding, name that in ENCODING")?;
    let trimmed = text.trim_matches(' ');
    Ok(match trimmed.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        Some(inner) if memchr::memchr2(b'"', b'\r', inner.as_bytes()).is_some() => {
            inner.replace("\"\"", "\"").replace("\r\n", "\n").replace('\r', "\n").into()
        }
        Some(inner) => inner.into(),
        None if is_padded => trimmed.into(),
        None => text.into(),
    })
}

/// Whether a record has only empty fields, as a spreadsheet saves an empty row.
pub(crate) fn is_blank(record: &[u8], delimiter: u8) -> bool {
    record.split(|&byte| byte == delimiter).all(|field| matches!(field.trim_ascii(), b"" | b"\"\"" | b"\x1a"))
}

#[inline]
fn opens_field(bytes: &[u8], quote: usize, delimiter: u8) -> bool {
    bytes[..quote].iter().rfind(|&&byte| byte == delimiter || byte != b' ').is_none_or(|&byte| byte == delimiter)
}

#[inline]
fn closes_field(bytes: &[u8], quote: usize, delimiter: u8) -> bool {
    let next = bytes[quote + 1..].iter().find(|&&byte| byte == delimiter || byte != b' ');
    next.is_none_or(|&byte| byte == delimiter || matches!(byte, b'\n' | b'\r'))
}

#[inline]
fn closing_quote(bytes: &[u8], marks: &mut impl Iterator<Item = usize>) -> Option<usize> {
    loop {
        let at = marks.find(|&at| bytes[at] == b'"')?;
        if bytes.get(at + 1) != Some(&b'"') {
            return Some(at);
        }
        marks.next();
    }
}

impl From<StrayQuote> for String {
    fn from(_: StrayQuote) -> String {
        "a field starts with a quote but does not end with one; quote all of it, and double the quotes inside".into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(mut bytes: &[u8], delimiter: u8) -> Vec<Option<Vec<String>>> {
        let (mut records, mut fields) = (Vec::new(), Vec::new());
        while !bytes.is_empty() {
            let (end, next) = record_end(bytes, delimiter, true).unwrap();
            // Had the file stopped anywhere else, the record would have ended in the same place or not yet.
            for stop in 0..bytes.len().min(next + 3) {
                assert!(record_end(&bytes[..stop], delimiter, false).is_none_or(|cut| cut == (end, next)));
            }
            let text = |field: &Range<usize>| content(&bytes[field.clone()], false).unwrap().into_owned();
            records.push(split(&bytes[..end], delimiter, &mut fields).ok().map(|()| fields.iter().map(text).collect()));
            bytes = &bytes[next..];
        }
        records
    }

    #[test]
    fn what_the_csv_crate_writes_reads_back() {
        let parts = ["a", "\"", ",", ";", " ", "\n", "湯呑", "a run of text that is long enough to cross a block"];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let delimiter = *random.choice(b",; \t").unwrap();
            let ending = random.choice([::csv::Terminator::CRLF, ::csv::Terminator::Any(b'\n')]).unwrap();
            let mut writer = ::csv::WriterBuilder::new().delimiter(delimiter).terminator(ending).from_writer(vec![]);
            let mut field = || (0..random.usize(..5)).map(|_| parts[random.usize(..parts.len())]).collect::<String>();
            let rows: Vec<_> = (0..4).map(|_| Some(vec![field(), field(), field()])).collect();
            rows.iter().flatten().for_each(|row| writer.write_record(row).unwrap());
            assert_eq!(read(&writer.into_inner().unwrap(), delimiter), rows);
        }
    }

    #[test]
    fn a_stray_quote_spoils_only_its_own_line() {
        let row = |fields: [&str; 2]| Some(fields.map(str::to_owned).to_vec());
        assert_eq!(
            read(b"1,\"open\n2,12\" pan\r3, \"a,b\" \n4,\"Big\" mug\n5,\"never\n6,x", b','),
            [None, row(["2", "12\" pan"]), row(["3", "a,b"]), None, None, row(["6", "x"])]
        );
    }
}
