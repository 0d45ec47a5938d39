//! Values that arrive as text: keys in URLs, and parameters.

use afterimage_model::Type;
use datafusion::common::ScalarValue;

use crate::failure::{Kind, Result};

const DECIMAL_DIGITS: u8 = 38;

/// A decimal keeps all its digits, whatever the scale of `ty`: rounded, it would match the wrong row.
pub fn parse(text: &str, ty: &Type) -> Result<ScalarValue> {
    let value = match ty {
        Type::String | Type::Json => Some(text.into()),
        Type::Bytes => hex::decode(text).ok().map(|bytes| ScalarValue::Binary(Some(bytes))),
        Type::Decimal { .. } => decimal(text.trim()),
        _ => ScalarValue::try_from_string(text.trim().to_owned(), &ty.to_arrow()).ok(),
    };
    value.ok_or_else(|| Kind::Wrong.because(format!("{text:?} is not a value of type {ty}")))
}

fn decimal(text: &str) -> Option<ScalarValue> {
    let (number, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let scale = i32::try_from(fraction.len()).ok()?.checked_sub(exponent.parse().ok()?)?;
    let digits: i128 = format!("{whole}{fraction}").parse().ok()?;
    let unscaled = digits.checked_mul(10_i128.checked_pow(scale.min(0).unsigned_abs())?)?;
    let scale = i8::try_from(scale.max(0)).ok()?;
    let precision = (unscaled.unsigned_abs().checked_ilog10().unwrap_or(0) as u8 + 1).max(scale.cast_unsigned());
    (precision <= DECIMAL_DIGITS).then_some(ScalarValue::Decimal128(Some(unscaled), precision, scale))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_decimal_is_never_rounded() {
        let read = |text| parse(text, &Type::Decimal { precision: 12, scale: 2 }).ok();
        assert_eq!(read("-1.234"), Some(ScalarValue::Decimal128(Some(-1234), 4, 3)));
        assert_eq!(read("1.5E+3"), Some(ScalarValue::Decimal128(Some(1500), 4, 0)));
        assert_eq!(read("5e-3"), Some(ScalarValue::Decimal128(Some(5), 3, 3)));
        for wrong in ["", "NaN", "1.2.3", "1e40", "1e-2147483648"] {
            assert_eq!(read(wrong), None, "{wrong}");
        }
    }
}
