//! Values as JSON, spelled as each kind of program expects.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use crate::time::MILLISECOND;
use crate::{Cell, Type, cell, text};

/// In all of them bytes are base64, and decimals are numbers with all their digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Spelling {
    /// Dates and times are ISO 8601, and a `JSON` column is embedded.
    Plain,
    /// Dates are days, times of day are microseconds, and a `JSON` column is a string.
    Debezium,
    /// Dates are days, and times are milliseconds.
    Ksql,
}

pub fn write_value(out: &mut Vec<u8>, cell: Cell<'_>, ty: &Type, spelling: Spelling) {
    let Some(bytes) = cell else { return out.extend_from_slice(b"null") };
    let member = |out: &mut Vec<u8>, name: &str, cell: Cell<'_>, ty: &Type| {
        text::write_json_string(out, name);
        out.push(b':');
        write_value(out, cell, ty, spelling);
    };
    match (ty, spelling) {
        (Type::Bytes, _) => text::write_json_string(out, &BASE64_STANDARD.encode(bytes)),
        (Type::Json, Spelling::Plain | Spelling::Ksql) => out.extend_from_slice(bytes),
        (Type::Date, Spelling::Debezium | Spelling::Ksql) | (Type::Time, Spelling::Debezium) => {
            text::write_decimal(out, cell::integer(bytes), 0);
        }
        (Type::Time | Type::Timestamp { .. }, Spelling::Ksql) => {
            text::write_decimal(out, cell::small_integer(bytes).div_euclid(MILLISECOND).into(), 0);
        }
        (Type::Array(item), _) => {
            text::write_list(out, *b"[]", cell::sequence(bytes), |out, cell| write_value(out, cell, item, spelling));
        }
        (Type::Struct(fields), _) => {
            let members = fields.iter().zip(cell::sequence(bytes));
            text::write_list(out, *b"{}", members, |out, (field, cell)| member(out, &field.name, cell, &field.ty));
        }
        (Type::Map(value), _) => text::write_list(out, *b"{}", cell::entries(bytes), |out, (name, cell)| {
            member(out, cell::string(name), cell, value);
        }),
        _ => text::write_json(out, cell, ty),
    }
}
