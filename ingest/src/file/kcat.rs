//! The lines of `kcat -J`, each of which describes one message.

use std::ops::Range;

use afterimage_model::Micros;
use afterimage_model::time::MILLISECOND;

use crate::feed::{Batch, Frame};
use crate::json::{Malformed, integer, members, unescape, unquoted};

/// Turns each frame from a line into the message that it describes.
pub(super) fn unpack(batch: &mut Batch) {
    let mut bytes = Vec::with_capacity(batch.bytes.len());
    for frame in &mut batch.frames {
        let line = &batch.bytes[frame.value.clone().unwrap_or_default()];
        match frame.problem.take().map_or_else(|| message(line, &mut bytes), Err) {
            Ok(message) => *frame = Frame { place: frame.place, ..message },
            Err(problem) => (frame.value, frame.problem) = (Some(append(line, &mut bytes)), Some(problem)),
        }
    }
    batch.bytes = bytes;
}

fn message(line: &[u8], bytes: &mut Vec<u8>) -> Result<Frame, String> {
    let (mut frame, mut has_payload) = (Frame::default(), false);
    members(line, |name, value| {
        match name {
            b"key" => frame.key = content(value, bytes)?,
            b"payload" => (frame.value, has_payload) = (content(value, bytes)?, true),
            b"ts" => {
                frame.time = integer::<Micros>(value).filter(|&ms| ms > 0).map(|ms| ms.saturating_mul(MILLISECOND))
            }
            b"partition" => frame.partition = integer(value),
            b"offset" => frame.offset = integer(value),
            _ => {}
        }
        Ok::<_, Malformed>(())
    })?;
    has_payload.then_some(frame).ok_or_else(|| "it has no \"payload\", so it is no line of kcat -J".to_owned())
}

/// A key or a payload is a string, unless kcat has deserialised it.
fn content(raw: &[u8], bytes: &mut Vec<u8>) -> Result<Option<Range<usize>>, Malformed> {
    let start = bytes.len();
    Ok(match unquoted(raw) {
        Some(escaped) => unescape(escaped, bytes).map(|()| Some(start..bytes.len()))?,
        None => (raw != b"null").then(|| append(raw, bytes)),
    })
}

fn append(raw: &[u8], bytes: &mut Vec<u8>) -> Range<usize> {
    bytes.extend_from_slice(raw);
    bytes.len() - raw.len()..bytes.len()
}
