//! A sum of doubles from which a value can be taken again without a trace.

use afterimage_model::RowBuilder;
use afterimage_model::cell::{self, Cells};

use super::store::next_integer;

/// Values above this are summed apart and scaled down by it, so that no partial sum overflows. It is 2^900.
const HUGE: f64 = f64::from_bits((1023 + 900) << 52);

#[derive(Clone, Default)]
pub(super) struct ExactSum {
    /// For ordinary values and for huge ones: parts that share no digits, smallest first, and add up exactly.
    parts: [Vec<f64>; 2],
    /// How many values are infinite or NaN: those that are not below zero, and those that are not above it.
    endless: [i64; 2],
}

impl ExactSum {
    /// `sign` is 1, or -1 to take the value back.
    pub fn add(&mut self, value: f64, sign: i64) {
        if !value.is_finite() {
            self.endless[0] += sign * i64::from(value != f64::NEG_INFINITY);
            self.endless[1] += sign * i64::from(value != f64::INFINITY);
            return;
        }
        let is_huge = value.abs() > HUGE;
        let (parts, mut kept) = (&mut self.parts[usize::from(is_huge)], 0);
        let mut carry = sign as f64 * if is_huge { value / HUGE } else { value };
        for at in 0..parts.len() {
            let (sum, part) = (carry + parts[at], parts[at]);
            let lost = if carry.abs() < part.abs() { carry - (sum - part) } else { part - (sum - carry) };
            if lost != 0.0 {
                parts[kept] = lost;
                kept += 1;
            }
            carry = sum;
        }
        parts.truncate(kept);
        parts.extend((carry != 0.0).then_some(carry));
    }

    pub fn total(&self) -> f64 {
        match self.endless.map(|count| count > 0) {
            [true, true] => f64::NAN,
            [true, false] => f64::INFINITY,
            [false, true] => f64::NEG_INFINITY,
            [false, false] => rounded(&self.parts[1]) * HUGE + rounded(&self.parts[0]),
        }
    }

    pub fn write(&self, out: &mut RowBuilder) {
        self.endless.iter().for_each(|&count| out.integer(count.into()));
        self.parts.iter().for_each(|parts| out.nested(|out| parts.iter().for_each(|&part| out.float(part))));
    }

    pub fn read(cells: &mut Cells<'_>) -> Self {
        let endless = [(); 2].map(|()| next_integer(cells));
        let parts = [(); 2]
            .map(|()| cell::sequence(cells.next().flatten().unwrap_or_default()).flatten().map(cell::float).collect());
        Self { parts, endless }
    }
}

/// The nearest double, so that the total does not depend on how it happens to be split into parts.
fn rounded(parts: &[f64]) -> f64 {
    let (mut total, mut rest) = (0.0, parts.iter().rev());
    while let Some(part) = rest.next() {
        let sum = total + part;
        let lost = part - (sum - total);
        total = sum;
        if lost != 0.0 {
            // What looked like a tie is none if a smaller part leans the same way.
            let leans = rest.next().is_some_and(|smaller| (*smaller < 0.0) == (lost < 0.0));
            let other = total + 2.0 * lost;
            return if leans && other - total == 2.0 * lost { other } else { total };
        }
    }
    total
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_that_is_taken_back_leaves_no_trace() {
        let mut sum = ExactSum::default();
        let passing = [1e20, f64::MAX, f64::MAX, f64::NAN, f64::NEG_INFINITY, 1e-30];
        [0.1, 0.2].into_iter().chain(passing).for_each(|value| sum.add(value, 1));
        assert!(sum.total().is_nan());
        passing.into_iter().for_each(|value| sum.add(value, -1));
        assert_eq!(sum.total(), 0.1 + 0.2);
    }
}
