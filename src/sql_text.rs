//! SQL from a file or from standard input, however an editor has saved it.

use std::io::Read;

use afterimage_sql::MAX_TEXT_BYTES;

use crate::outcome::WrongCall;

/// `name` is for messages.
pub fn read(source: std::io::Result<impl Read>, name: &str) -> Result<String, WrongCall> {
    let (mut bytes, wrong) = (Vec::new(), |problem: &str| WrongCall::new(format!("could not read {name}: {problem}")));
    let read = source.and_then(|source| source.take(MAX_TEXT_BYTES as u64 + 1).read_to_end(&mut bytes));
    if read.map_err(|error| wrong(&error.to_string()))? > MAX_TEXT_BYTES {
        return Err(wrong(&format!("it is over {} MiB long; is it SQL?", MAX_TEXT_BYTES >> 20)));
    }
    match encoding_rs::UTF_8.decode(&bytes) {
        (_, _, true) => Err(wrong("it is not UTF-8 text; save it as UTF-8")),
        // A lone CR would not end a comment, and a SELECT that differs in its line breaks would count as edited.
        (text, ..) => Ok(text.replace("\r\n", "\n").replace('\r', "\n")),
    }
}
