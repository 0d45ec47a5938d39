//! Decimal numbers, read exactly.

/// `digits` times ten to the `exponent`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Number {
    pub digits: i128,
    pub exponent: i32,
}

impl Number {
    /// `None` if the text is no number, or has over 38 significant digits.
    #[inline(always)]
    pub fn parse(text: &[u8]) -> Option<Number> {
        let (negative, unsigned) = match text {
            [b'-', rest @ ..] => (true, rest),
            [b'+', rest @ ..] => (false, rest),
            _ => (false, text),
        };
        let number = Self::parse_short(unsigned).or_else(|| Self::parse_long(unsigned))?;
        Some(if negative { Number { digits: -number.digits, ..number } } else { number })
    }

    #[inline(always)]
    fn parse_short(text: &[u8]) -> Option<Number> {
        if text.len() > 19 || !text.last()?.is_ascii_digit() {
            return None;
        }
        let (mut digits, mut exponent, mut start) = (0_u64, 0, 0);
        while let Some(eight) = text[start..].first_chunk().and_then(eight_digits) {
            (digits, start) = (digits * 100_000_000 + eight, start + 8);
        }
        for (at, &byte) in text.iter().enumerate().skip(start) {
            match byte.wrapping_sub(b'0') {
                digit @ 0..=9 => digits = digits * 10 + u64::from(digit),
                _ if byte == b'.' && exponent == 0 => exponent = at as i32 + 1 - text.len() as i32,
                _ => return None,
            }
        }
        Some(Number { digits: digits.into(), exponent })
    }

    #[cold]
    fn parse_long(text: &[u8]) -> Option<Number> {
        let (digits, exponent) = significant_digits(std::str::from_utf8(text).ok()?)?;
        Some(Number { digits: if digits.is_empty() { 0 } else { digits.parse().ok()? }, exponent })
    }

    /// The number as a count of tenths to the `scale`, if it is a whole one.
    #[inline]
    pub fn scaled(self, scale: u8) -> Option<i128> {
        let shift = self.exponent.checked_add(scale.into())?;
        if shift == 0 || self.digits == 0 {
            return Some(self.digits);
        }
        let factor = 10_i128.checked_pow(shift.unsigned_abs())?;
        if shift > 0 {
            self.digits.checked_mul(factor)
        } else {
            (self.digits % factor == 0).then(|| self.digits / factor)
        }
    }

    /// A big-endian two's complement integer, as Kafka Connect and Avro write decimals.
    pub fn from_unscaled_bytes(bytes: &[u8], scale: i32) -> Option<Number> {
        let (&first, rest) = bytes.split_first()?;
        let digits = rest.iter().try_fold(i128::from(first.cast_signed()), |digits, &byte| {
            Some(digits.checked_mul(256)? | i128::from(byte))
        })?;
        Some(Number { digits, exponent: scale.checked_neg()? })
    }
}

/// Sums neighbouring digits, then pairs, then fours.
#[inline]
fn eight_digits(text: &[u8; 8]) -> Option<u64> {
    let digits = u64::from_le_bytes(*text) ^ 0x3030_3030_3030_3030;
    let pairs = (digits.wrapping_mul(10).wrapping_add(digits >> 8)) & 0x00ff_00ff_00ff_00ff;
    let fours = (pairs.wrapping_mul(100).wrapping_add(pairs >> 16)) & 0x0000_ffff_0000_ffff;
    let all_digits = (digits.wrapping_add(0x7676_7676_7676_7676) | digits) & 0x8080_8080_8080_8080 == 0;
    all_digits.then_some(fours.wrapping_mul(10_000).wrapping_add(fours >> 32) & 0xffff_ffff)
}

impl std::fmt::Display for Number {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match usize::try_from(-i64::from(self.exponent)) {
            Ok(scale @ 0..=100) => {
                let mut text = Vec::new();
                afterimage_model::text::write_decimal(&mut text, self.digits, scale);
                f.write_str(afterimage_model::cell::string(&text))
            }
            _ => write!(f, "{}e{}", self.digits, self.exponent),
        }
    }
}

/// An unsigned number of any length as digits with no zero at either end, and the exponent that goes with them.
pub(crate) fn significant_digits(text: &str) -> Option<(String, i32)> {
    let (mantissa, exponent) = match text.split_once(['e', 'E']) {
        Some((mantissa, exponent)) => (mantissa, exponent.parse::<i32>().ok()?),
        None => (text, 0),
    };
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let all = format!("{whole}{fraction}");
    if all.is_empty() || !all.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let trimmed = all.trim_end_matches('0');
    let exponent = exponent.checked_add((all.len() - trimmed.len()) as i32 - fraction.len() as i32)?;
    let digits = trimmed.trim_start_matches('0');
    Some((digits.to_owned(), if digits.is_empty() { 0 } else { exponent }))
}
