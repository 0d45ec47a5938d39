//! Finds where each field of a record ends. An unchanged record needs no more than that, so it must be fast.

use crate::{Field, Kind, Malformed, NodeId, Reader, Schema};

#[derive(Clone, Debug)]
pub struct Walker(Vec<Step>);

#[derive(Clone, Copy, Debug)]
struct Step {
    /// In a union of null and one type, the byte that says null.
    null: Option<u8>,
    skip: Skip,
}

#[derive(Clone, Copy, Debug)]
enum Skip {
    Long,
    Bytes,
    Fixed(usize),
    Other(NodeId),
}

impl Walker {
    pub fn new(schema: &Schema, fields: &[Field]) -> Self {
        let step = |field: &Field| {
            let inner = schema.non_null(field.node);
            let (null, node) = match &schema[field.node].kind {
                Kind::Union(branches) if branches.len() == 2 && inner != field.node => {
                    (Some(if branches[0] == inner { 2 } else { 0 }), inner)
                }
                _ => (None, field.node),
            };
            let skip = match schema[node].kind {
                Kind::Int | Kind::Long | Kind::Enum(_) => Skip::Long,
                Kind::Bytes | Kind::String => Skip::Bytes,
                Kind::Boolean => Skip::Fixed(1),
                Kind::Float => Skip::Fixed(4),
                Kind::Double => Skip::Fixed(8),
                _ => Skip::Other(node),
            };
            Step { null, skip }
        };
        Self(fields.iter().map(step).collect())
    }

    /// Fills `bounds` with 0 and then the end of each field of the record that `bytes` starts with.
    #[inline]
    pub fn walk(&self, schema: &Schema, bytes: &[u8], bounds: &mut Vec<usize>) -> Result<(), Malformed> {
        bounds.resize(self.0.len() + 1, 0);
        let mut reader = Reader::new(bytes);
        for (step, end) in self.0.iter().zip(&mut bounds[1..]) {
            let is_null = match step.null {
                None => false,
                Some(null) => match reader.fixed(1)? {
                    &[branch @ (0 | 2)] => branch == null,
                    _ => return Err(Malformed),
                },
            };
            match step.skip {
                _ if is_null => {}
                Skip::Long => reader.skip_long()?,
                Skip::Bytes => _ = reader.bytes()?,
                Skip::Fixed(size) => _ = reader.fixed(size)?,
                // A copy lets the reader itself stay in registers.
                Skip::Other(node) => reader = skipped(reader.clone(), schema, node)?,
            }
            *end = bytes.len() - reader.rest().len();
        }
        Ok(())
    }
}

fn skipped<'a>(mut reader: Reader<'a>, schema: &Schema, node: NodeId) -> Result<Reader<'a>, Malformed> {
    reader.skip(schema, node, 0).map(|()| reader)
}
