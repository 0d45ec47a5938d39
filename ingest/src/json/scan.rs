//! Walks the members of an object and the items of an array, and finds where each value ends.

use super::blocks;

/// The bytes are not JSON.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Malformed;

impl From<Malformed> for String {
    fn from(_: Malformed) -> String {
        "it is not valid JSON, or is cut short".to_owned()
    }
}

#[derive(Clone)]
pub(crate) struct Cursor<'a> {
    pub bytes: &'a [u8],
    pub at: usize,
}

impl<'a> Cursor<'a> {
    #[inline]
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, at: 0 }
    }

    #[inline]
    pub fn rest(&self) -> &'a [u8] {
        &self.bytes[self.at..]
    }

    /// The next byte after any white space.
    #[inline]
    pub fn peek(&mut self) -> Option<u8> {
        loop {
            match *self.bytes.get(self.at)? {
                b' ' | b'\t' | b'\r' | b'\n' => self.at += 1,
                byte => return Some(byte),
            }
        }
    }

    #[inline]
    pub fn take(&mut self, byte: u8) -> bool {
        let found = self.peek() == Some(byte);
        self.at += usize::from(found);
        found
    }

    #[inline]
    pub fn expect(&mut self, byte: u8) -> Result<(), Malformed> {
        if self.take(byte) { Ok(()) } else { Err(Malformed) }
    }

    pub fn expect_end(&mut self) -> Result<(), Malformed> {
        self.peek().map_or(Ok(()), |_| Err(Malformed))
    }

    /// The raw bytes of the next value. A container is only checked to be balanced.
    #[inline(always)]
    pub fn value(&mut self) -> Result<&'a [u8], Malformed> {
        let first = self.peek().ok_or(Malformed)?;
        let (start, rest) = (self.at, self.rest());
        self.at = match first {
            b'"' => match blocks::near_special(self.bytes, start + 1) {
                Some(near) if rest[near + 1] == b'"' => Some(start + near + 2),
                _ => blocks::string_end(self.bytes, start + 1),
            },
            b'-' | b'0'..=b'9' => Some(start + number_length(rest)),
            b'n' if rest.starts_with(b"null") => Some(start + 4),
            b't' if rest.starts_with(b"true") => Some(start + 4),
            b'f' if rest.starts_with(b"false") => Some(start + 5),
            b'{' | b'[' => blocks::container_end(self.bytes, start),
            // MongoDB's first dialect of extended JSON writes these bare.
            b'N' if rest.starts_with(b"NaN") => Some(start + 3),
            b'I' if rest.starts_with(b"Infinity") => Some(start + 8),
            _ => None,
        }
        .ok_or(Malformed)?;
        Ok(&self.bytes[start..self.at])
    }

    /// A member's name as it is spelled between its quotes, and the colon after it.
    #[inline(always)]
    pub fn name(&mut self) -> Result<&'a [u8], Malformed> {
        let name = unquoted(self.value()?).ok_or(Malformed)?;
        self.expect(b':')?;
        Ok(name)
    }

    /// Calls `each` at every member or item of the container that is next. `each` moves past it.
    #[inline(always)]
    pub fn each<E: From<Malformed>>(
        &mut self,
        [open, close]: [u8; 2],
        mut each: impl FnMut(&mut Self) -> Result<(), E>,
    ) -> Result<(), E> {
        self.expect(open)?;
        if self.take(close) {
            return Ok(());
        }
        loop {
            each(self)?;
            if !self.take(b',') {
                return Ok(self.expect(close)?);
            }
        }
    }
}

#[inline]
fn number_length(bytes: &[u8]) -> usize {
    const ONES: u64 = u64::MAX / 0xff;
    let mut length = 1;
    // Eight digits at a time, since times and ids are long.
    while let Some(eight) = bytes[length..].first_chunk() {
        let values = u64::from_le_bytes(*eight) ^ (ONES * u64::from(b'0'));
        let others = (values.wrapping_add(ONES * 0x76) | values) & (ONES * 0x80);
        length += others.trailing_zeros() as usize / 8;
        if others != 0 {
            break;
        }
    }
    let continues = |byte: &&u8| byte.is_ascii_alphanumeric() || matches!(byte, b'.' | b'+' | b'-');
    length + bytes[length..].iter().take_while(continues).count()
}

/// Calls `each` with every member's raw name and value. `object` must be nothing else.
#[inline]
pub(crate) fn members<'a, E: From<Malformed>>(
    object: &'a [u8],
    mut each: impl FnMut(&'a [u8], &'a [u8]) -> Result<(), E>,
) -> Result<(), E> {
    let mut cursor = Cursor::new(object);
    cursor.each(*b"{}", |cursor| each(cursor.name()?, cursor.value()?))?;
    Ok(cursor.expect_end()?)
}

#[inline]
pub(crate) fn items<'a, E: From<Malformed>>(
    array: &'a [u8],
    mut each: impl FnMut(&'a [u8]) -> Result<(), E>,
) -> Result<(), E> {
    let mut cursor = Cursor::new(array);
    cursor.each(*b"[]", |cursor| each(cursor.value()?))?;
    Ok(cursor.expect_end()?)
}

/// A string's bytes between its quotes, still escaped.
#[inline]
pub(crate) fn unquoted(value: &[u8]) -> Option<&[u8]> {
    value.strip_prefix(b"\"")?.strip_suffix(b"\"")
}

/// A whole number, bare or in quotes.
#[inline]
pub(crate) fn integer<T: TryFrom<i128>>(value: &[u8]) -> Option<T> {
    crate::number::Number::parse(unquoted(value).unwrap_or(value))?.scaled(0)?.try_into().ok()
}
