//! Bytes as text, and as numbers.

use afterimage_model::{RowBuilder, Type};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::Takes::{Bytes, Text};
use super::{Arguments, Definition, Outcome, define, gives_int, gives_text, put_integer, put_text};

pub(super) const ALL: &[Definition] = &[
    define("to_bytes", (&[Text, Text], 2), |_| Some(Type::Bytes), to_bytes),
    define("from_bytes", (&[Bytes, Text], 2), gives_text, from_bytes),
    define("length_of_bytes", (&[Bytes], 1), gives_int, |call, out| put_integer(out, Some(call.bytes(0).len() as u64))),
    define("int_from_bytes", (&[Bytes, Text], 1), gives_int, |call, out| {
        put_integer(out, Some(i32::from_be_bytes(big_endian(call)?)))
    }),
    define(
        "bigint_from_bytes",
        (&[Bytes, Text], 1),
        |_| Some(Type::BigInt),
        |call, out| put_integer(out, Some(i64::from_be_bytes(big_endian(call)?))),
    ),
    define(
        "double_from_bytes",
        (&[Bytes, Text], 1),
        |_| Some(Type::Double),
        |call, out| big_endian(call).map(|bytes| out.float(f64::from_be_bytes(bytes))),
    ),
];

fn big_endian<const WIDTH: usize>(call: &Arguments<'_>) -> Result<[u8; WIDTH], String> {
    let mut bytes: [u8; WIDTH] = call.bytes(0).try_into().map_err(|_| format!("it takes {WIDTH} bytes"))?;
    match call.text(1).to_uppercase().as_str() {
        "" | "BIG_ENDIAN" => {}
        "LITTLE_ENDIAN" => bytes.reverse(),
        _ => return Err("the order is 'BIG_ENDIAN' or 'LITTLE_ENDIAN'".into()),
    }
    Ok(bytes)
}

const ENCODINGS: &str = "the encoding is 'utf8', 'ascii', 'hex' or 'base64'";

fn to_bytes(call: &Arguments<'_>, out: &mut RowBuilder) -> Outcome {
    let text = call.text(0);
    out.bytes(&match call.text(1).to_lowercase().as_str() {
        "utf8" => text.into(),
        "ascii" => text.chars().map(|letter| if letter.is_ascii() { letter as u8 } else { b'?' }).collect(),
        "hex" => hex::decode(text.trim_start_matches("0x")).map_err(|error| error.to_string())?,
        "base64" => BASE64_STANDARD.decode(text).map_err(|error| error.to_string())?,
        _ => return Err(ENCODINGS.into()),
    });
    Ok(())
}

fn from_bytes(call: &Arguments<'_>, out: &mut RowBuilder) -> Outcome {
    let bytes = call.bytes(0);
    put_text(
        out,
        Some(match call.text(1).to_lowercase().as_str() {
            "utf8" => String::from_utf8_lossy(bytes).into_owned(),
            "ascii" => bytes
                .iter()
                .map(|&byte| if byte.is_ascii() { byte.into() } else { char::REPLACEMENT_CHARACTER })
                .collect(),
            "hex" => hex::encode_upper(bytes),
            "base64" => BASE64_STANDARD.encode(bytes),
            _ => return Err(ENCODINGS.into()),
        }),
    )
}
