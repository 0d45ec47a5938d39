//! Text in a column's own character set, as Unicode.

use std::borrow::Cow;

use hashbrown::HashMap;
use mysql_async::Conn;
use mysql_async::prelude::Queryable;

use crate::mysql::server::{Result, quoted};

pub(in crate::mysql) enum Charset {
    /// Bytes, not text.
    Binary,
    Utf8,
    Utf32,
    Standard(&'static encoding_rs::Encoding),
    /// The server's own table, since its `sjis`, `latin1` and others differ from the standards of those names.
    Table {
        keeps_ascii: bool,
        /// By a code's bytes, read as one big-endian number.
        characters: HashMap<u32, char>,
    },
}

/// Every code of one and two bytes, and those of three that EUC-JP has.
const CODES: &str = "WITH RECURSIVE b(n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM b WHERE n < 255),
    codes(code) AS (SELECT n FROM b UNION ALL SELECT x.n * 256 + y.n FROM b x, b y WHERE x.n > 127
        UNION ALL SELECT 143 * 65536 + x.n * 256 + y.n FROM b x, b y WHERE x.n > 160 AND y.n > 160)";

impl Charset {
    pub async fn load(conn: &mut Conn, name: &str) -> Result<Charset> {
        Ok(match name {
            "binary" => Charset::Binary,
            "utf8" | "utf8mb3" | "utf8mb4" => Charset::Utf8,
            "utf32" => Charset::Utf32,
            "ucs2" | "utf16" => Charset::Standard(encoding_rs::UTF_16BE),
            "utf16le" => Charset::Standard(encoding_rs::UTF_16LE),
            "gb18030" => Charset::Standard(encoding_rs::GB18030),
            _ => {
                let text = format!("CONVERT(CONVERT(CHAR(code) USING {}) USING utf8mb4)", quoted(name));
                let query = format!("{CODES} SELECT code, {text} FROM codes WHERE CHAR_LENGTH({text}) = 1");
                let known = conn.query::<(u32, String), _>(query).await?.into_iter();
                // The server gives a question mark for a code that Unicode lacks.
                let characters: HashMap<_, _> = known
                    .filter_map(|(code, text)| Some((code, text.chars().next()?)))
                    .filter(|&(code, character)| character != '?' || code == u32::from('?'))
                    .collect();
                let keeps_ascii = (0..128).all(|code| characters.get(&code) == char::from_u32(code).as_ref());
                Charset::Table { keeps_ascii, characters }
            }
        })
    }

    /// `None` if it holds a code that is no character.
    #[inline]
    pub fn decode<'a>(&self, bytes: &'a [u8]) -> Option<Cow<'a, str>> {
        let utf8 = || simdutf8::basic::from_utf8(bytes).ok().map(Cow::Borrowed);
        match self {
            Charset::Binary | Charset::Utf8 => utf8(),
            Charset::Table { keeps_ascii: true, .. } if bytes.is_ascii() => utf8(),
            Charset::Utf32 => {
                bytes.as_chunks().0.iter().map(|code| char::from_u32(u32::from_be_bytes(*code))).collect()
            }
            Charset::Standard(encoding) => encoding.decode_without_bom_handling_and_without_replacement(bytes),
            Charset::Table { characters, .. } => {
                let (mut text, mut code) = (String::with_capacity(bytes.len()), 0_u32);
                for &byte in bytes {
                    code = code.checked_mul(256)? | u32::from(byte);
                    if let Some(&character) = characters.get(&code) {
                        text.push(character);
                        code = 0;
                    }
                }
                (code == 0).then_some(Cow::Owned(text))
            }
        }
    }
}
