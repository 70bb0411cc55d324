//! Every value travels as an ordinal: an `i64` that sorts as the value does.

use std::fmt;

/// What the values are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Domain {
    /// An `i64` is its own ordinal.
    Signed,
    /// The ordinal of a `u64` is its bits with the top one flipped.
    Unsigned,
    /// An `f64` other than NaN: see [`float_ordinal`].
    Float,
    /// Ticks since 1970, which are their own ordinal.
    Time {
        /// How long a tick is.
        unit: TimeUnit,
        /// A sketch holds each time's distance from this one, which is in ticks too.
        reference: i64,
    },
}

/// The tick of a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum TimeUnit {
    Second,
    Millisecond,
    Microsecond,
    Nanosecond,
}

impl TimeUnit {
    /// How many ticks make a second.
    pub fn per_second(self) -> i64 {
        1000_i64.pow(self as u32)
    }
}

/// The ordinal of a float.
#[inline]
pub fn float_ordinal(value: f64) -> i64 {
    flip_if_negative(value.to_bits().cast_signed())
}

#[inline]
pub(crate) fn ordinal_float(ordinal: i64) -> f64 {
    f64::from_bits(flip_if_negative(ordinal).cast_unsigned())
}

#[inline]
fn flip_if_negative(bits: i64) -> i64 {
    bits ^ ((bits >> 63).cast_unsigned() >> 1).cast_signed()
}

impl Domain {
    /// The number that a sketch holds for a value.
    #[inline]
    pub fn number(self, ordinal: i64) -> f64 {
        match self {
            Self::Signed => ordinal as f64,
            Self::Unsigned => (ordinal ^ i64::MIN).cast_unsigned() as f64,
            Self::Float => ordinal_float(ordinal),
            Self::Time { reference, .. } => match ordinal.checked_sub(reference) {
                Some(distance) => distance as f64,
                None => ordinal as f64 - reference as f64,
            },
        }
    }

    /// The value nearest to a sketch's number.
    pub fn ordinal(self, number: f64) -> i64 {
        match self {
            Self::Signed => number.round() as i64,
            Self::Unsigned => (number.round() as u64).cast_signed() ^ i64::MIN,
            Self::Float => float_ordinal(number),
            Self::Time { reference, .. } => {
                let ticks = (number.round() as i128).saturating_add(reference.into());
                ticks.clamp(i64::MIN.into(), i64::MAX.into()) as i64
            }
        }
    }

    /// Whether rounding an answer to a value can matter beside a sketch's own error.
    pub(crate) fn is_coarse(self) -> bool {
        matches!(self, Self::Signed | Self::Unsigned | Self::Time { unit: TimeUnit::Second, .. })
    }
}

impl fmt::Display for Domain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Signed => f.write_str("integers"),
            Self::Unsigned => f.write_str("unsigned integers"),
            Self::Float => f.write_str("floats"),
            Self::Time { unit, .. } => {
                write!(f, "times in {}", ["s", "ms", "µs", "ns"][*unit as usize])
            }
        }
    }
}
