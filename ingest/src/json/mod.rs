//! JSON, read in place. Values are passed around as their raw bytes, and only those that are needed are parsed.

mod blocks;
mod canonical;
mod extended;
mod hint;
mod image;
mod message_key;
mod rest;
mod scan;
mod strings;
mod value;

pub(crate) use blocks::positions;
pub(crate) use canonical::Json;
pub(crate) use hint::{Hint, SchemaCache};
pub(crate) use image::{ImageReader, read_column, read_key_column};
pub(crate) use message_key::key_of_message;
pub(crate) use rest::rest_cell;
pub(crate) use scan::{Cursor, Malformed, integer, items, members, unquoted};
pub(crate) use strings::{text, unescape};
pub(crate) use value::{Dialect, MONGO, PLAIN, Style, read_string, read_value};
