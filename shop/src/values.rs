//! The kinds of column, and how a value of each is drawn.

use fastrand::Rng;

use crate::events::{DAY_MS, round_start_ms};
use crate::{Config, words};

#[derive(Clone, Copy)]
pub(crate) enum Kind {
    SellerId,
    CategoryId,
    Int {
        below: u64,
    },
    Double {
        tenths_below: u64,
    },
    Decimal {
        precision: u8,
        scale: u8,
        below: u64,
    },
    /// An amount that stays near the row's own price level from edit to edit.
    Price,
    Flag {
        percent: u8,
    },
    OneOf(&'static [&'static str]),
    Words {
        from: &'static [&'static str],
        count: (usize, usize),
    },
    Code {
        prefix: &'static str,
        digits: usize,
    },
    /// A moment in the three years before the load.
    Timestamp,
    /// Who made the row's last real change.
    Actor,
    /// When the row was last sent.
    SyncTime,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Value {
    Null,
    Bool(bool),
    Int(u64),
    Double { tenths: u64 },
    Decimal { unscaled: u64, scale: u8 },
    Text(String),
    Timestamp { ms: u64 },
}

/// What a value may depend on besides its own random numbers.
pub(crate) struct Context {
    pub config: Config,
    pub price_level_cents: u64,
    pub now_ms: u64,
}

impl Kind {
    pub fn sql_type(self) -> String {
        match self {
            Self::SellerId | Self::CategoryId => "BIGINT".into(),
            Self::Int { .. } => "INT".into(),
            Self::Double { .. } => "DOUBLE".into(),
            Self::Decimal { precision, scale, .. } => format!("DECIMAL({precision},{scale})"),
            Self::Price => "DECIMAL(12,2)".into(),
            Self::Flag { .. } => "BOOLEAN".into(),
            Self::OneOf(_) | Self::Words { .. } | Self::Code { .. } | Self::Actor => "STRING".into(),
            Self::Timestamp | Self::SyncTime => "TIMESTAMP".into(),
        }
    }

    pub fn draw(self, rng: &mut Rng, context: &Context) -> Value {
        match self {
            Self::SellerId if context.config.sellers < 2 || rng.u8(..3) == 0 => Value::Int(1),
            Self::SellerId => Value::Int(2 + skewed(rng, u64::from(context.config.sellers - 1))),
            Self::CategoryId => Value::Int(1 + skewed(rng, context.config.categories.into())),
            Self::Int { below } => Value::Int(skewed(rng, below)),
            Self::Double { tenths_below } => Value::Double { tenths: rng.u64(..tenths_below) },
            Self::Decimal { scale, below, .. } => Value::Decimal { unscaled: rng.u64(..below) / 50 * 50, scale },
            Self::Price => {
                Value::Decimal { unscaled: context.price_level_cents * rng.u64(70..=130) / 1_000 * 10, scale: 2 }
            }
            Self::Flag { percent } => Value::Bool(rng.u8(..100) < percent),
            Self::OneOf(choices) => Value::Text(pick(rng, choices).into()),
            Self::Words { from, count: (least, most) } => {
                let words: Vec<_> = (0..rng.usize(least..=most)).map(|_| pick(rng, from)).collect();
                Value::Text(words.join(" "))
            }
            Self::Code { prefix, digits } => {
                Value::Text(prefix.chars().chain((0..digits).map(|_| rng.digit(10))).collect())
            }
            Self::Timestamp => Value::Timestamp { ms: round_start_ms(0) - rng.u64(..1_095 * DAY_MS) / 1_000 * 1_000 },
            Self::Actor => Value::Text(pick(rng, words::ACTORS).into()),
            Self::SyncTime => Value::Timestamp { ms: context.now_ms },
        }
    }
}

/// A number below `limit`, small ones more often.
pub(crate) fn skewed(rng: &mut Rng, limit: u64) -> u64 {
    let uniform = rng.f64();
    (uniform * uniform * limit as f64) as u64
}

fn pick(rng: &mut Rng, choices: &[&'static str]) -> &'static str {
    choices[skewed(rng, choices.len() as u64) as usize]
}
