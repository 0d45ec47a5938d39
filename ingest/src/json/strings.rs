//! Undoes a string's escapes.

use std::borrow::Cow;

use super::{Malformed, blocks};

/// Room for the fixed-size copies below to run past the end.
const SLACK: usize = 64;

/// The text between a string's quotes.
#[inline]
pub(crate) fn text(escaped: &[u8]) -> Result<Cow<'_, str>, String> {
    let not_utf8 = || "it is not UTF-8 text".to_owned();
    if memchr::memchr(b'\\', escaped).is_none() {
        return simdutf8::basic::from_utf8(escaped).map(Cow::Borrowed).map_err(|_| not_utf8());
    }
    let mut bytes = Vec::new();
    unescape(escaped, &mut bytes)?;
    String::from_utf8(bytes).map(Cow::Owned).map_err(|_| not_utf8())
}

/// Appends the bytes that `escaped` spells. A document inside a string has an escape every few bytes, so this
/// takes them from a bit mask, and copies the runs between them at a fixed size.
pub(crate) fn unescape(escaped: &[u8], out: &mut Vec<u8>) -> Result<(), Malformed> {
    let mut written = out.len();
    out.resize(written + escaped.len() + SLACK, 0);
    let (buffer, mut read) = (out.as_mut_slice(), 0);
    while read < escaped.len() {
        let (block, mut escapes) = (read, blocks::escapes(escaped, read));
        while escapes != 0 {
            let at = block + escapes.trailing_zeros() as usize;
            escapes &= escapes - 1;
            // The second half of a surrogate pair has been read with the first.
            let Some(run) = at.checked_sub(read) else { continue };
            copy(escaped, read, run, &mut buffer[written..]);
            written += run;
            let (took, made) = match *escaped.get(at + 1).ok_or(Malformed)? {
                b'"' => {
                    buffer[written] = b'"';
                    (2, 1)
                }
                _ => other_escape(&escaped[at..], &mut buffer[written..])?,
            };
            (read, written) = (at + took, written + made);
        }
        let run = (block + 64).min(escaped.len()).saturating_sub(read);
        copy(escaped, read, run, &mut buffer[written..]);
        (read, written) = (read + run, written + run);
    }
    out.truncate(written);
    Ok(())
}

#[inline(always)]
fn copy(from: &[u8], at: usize, length: usize, to: &mut [u8]) {
    match (from[at..].first_chunk::<64>(), to.first_chunk_mut::<64>()) {
        (Some(from), Some(to)) if length <= 32 => to[..32].copy_from_slice(&from[..32]),
        (Some(from), Some(to)) => *to = *from,
        _ => to[..length].copy_from_slice(&from[at..at + length]),
    }
}

/// How many bytes the escape takes, and how many it makes.
fn other_escape(escape: &[u8], out: &mut [u8]) -> Result<(usize, usize), Malformed> {
    let unit = |at: usize| -> Option<u16> {
        let digits = escape.get(at..at + 6)?.strip_prefix(b"\\u")?;
        digits.iter().try_fold(0, |unit, &digit| Some(unit << 4 | char::from(digit).to_digit(16)? as u16))
    };
    let character = match escape[1] {
        byte @ (b'\\' | b'/') => char::from(byte),
        b'n' => '\n',
        b't' => '\t',
        b'r' => '\r',
        b'b' => '\u{8}',
        b'f' => '\u{c}',
        _ => {
            let units = [0, 6].into_iter().map_while(unit);
            let character = char::decode_utf16(units).next().and_then(Result::ok).ok_or(Malformed)?;
            return Ok((6 * character.len_utf16(), character.encode_utf8(out).len()));
        }
    };
    Ok((2, character.encode_utf8(out).len()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_read_as_serde_reads_them() {
        let parts = [
            "a",
            "한",
            "\\\"",
            "\\\\",
            "\\n",
            "\\/",
            "\\u00e9",
            "\\ud83c\\udf81",
            "a long run with no escape in it at all",
        ];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2_000 {
            let escaped: String = (0..random.usize(..60)).map(|_| parts[random.usize(..parts.len())]).collect();
            let expected: String = serde_json::from_str(&format!("\"{escaped}\"")).unwrap();
            assert_eq!(text(escaped.as_bytes()).unwrap(), expected);
        }
    }

    #[test]
    fn broken_text_is_refused() {
        for escaped in [&b"\\"[..], b"\\x", b"\\u12", b"\\ud83c", b"\\udf81\\ud83c", b"\xff"] {
            assert!(text(escaped).is_err(), "{escaped:?}");
        }
    }
}
