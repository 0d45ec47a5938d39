//! Undoes a string's escapes.

use std::borrow::Cow;

use super::{Malformed, blocks};

/// Room for a whole block to be written at the end.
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

/// Appends the bytes that `escaped` spells.
pub(crate) fn unescape(mut escaped: &[u8], out: &mut Vec<u8>) -> Result<(), Malformed> {
    let mut written = out.len();
    out.resize(written + escaped.len() + SLACK, 0);
    while !escaped.is_empty() {
        let (took, made) = match escaped {
            [b'\\', ..] => escape(escaped, &mut out[written..])?,
            _ => blocks::copy_unquoting(escaped, &mut out[written..]),
        };
        (escaped, written) = (&escaped[took..], written + made);
    }
    out.truncate(written);
    Ok(())
}

/// How many bytes the escape takes, and how many it makes.
fn escape(escape: &[u8], out: &mut [u8]) -> Result<(usize, usize), Malformed> {
    let unit = |at: usize| -> Option<u16> {
        let digits = escape.get(at..at + 6)?.strip_prefix(b"\\u")?;
        digits.iter().try_fold(0, |unit, &digit| Some(unit << 4 | char::from(digit).to_digit(16)? as u16))
    };
    let character = match *escape.get(1).ok_or(Malformed)? {
        byte @ (b'"' | b'\\' | b'/') => char::from(byte),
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
