use std::str::FromStr;

use chrono::DateTime;

use crate::{Domain, Error, Result};

/// A way to summarise values.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Kind {
    /// DDSketch bounds the error of the value. It alone does not depend on the values' order.
    #[default]
    Dd,
    /// KLL bounds the error of the rank.
    Kll,
    /// REQ bounds the error of the rank, the more tightly the higher it is.
    Req,
    /// t-Digest has no bound, and does best at the ends.
    Td,
    /// No sketch: every value is kept.
    Exact,
}

impl Kind {
    /// Every kind, by its code in a stored sketch.
    pub const ALL: [Self; 5] = [Self::Dd, Self::Kll, Self::Req, Self::Td, Self::Exact];
    /// The kinds that are sketches.
    pub const SKETCHES: [Self; 4] = [Self::Dd, Self::Kll, Self::Req, Self::Td];

    /// The name in SQL and on the command line.
    pub fn name(self) -> &'static str {
        ["dd", "kll", "req", "td", "exact"][self as usize]
    }

    fn default_accuracy(self) -> f64 {
        [0.01, 200.0, 12.0, 200.0, 0.0][self as usize]
    }

    fn check(self, accuracy: f64) -> Result<f64> {
        let is_whole =
            |least, most, step| (least..=most).contains(&accuracy) && accuracy % step == 0.0;
        let (is_valid, expected) = match self {
            Self::Dd => ((1e-4..=0.5).contains(&accuracy), "a relative error from 0.0001 to 0.5"),
            Self::Kll => (is_whole(8.0, 65535.0, 1.0), "a whole size k from 8 to 65535"),
            Self::Req => (is_whole(4.0, 1024.0, 2.0), "an even size k from 4 to 1024"),
            Self::Td => (is_whole(10.0, 10000.0, 1.0), "a number of centroids from 10 to 10000"),
            Self::Exact => (accuracy == 0.0, "0"),
        };
        let wrong = Error::Accuracy { kind: self.name(), expected, given: accuracy };
        is_valid.then_some(accuracy).ok_or(wrong)
    }
}

impl FromStr for Kind {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let mut kinds = Self::ALL.into_iter();
        kinds.find(|kind| kind.name() == name).ok_or_else(|| Error::UnknownKind(name.into()))
    }
}

/// All that two summaries must share in order to merge.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Spec {
    pub(crate) kind: Kind,
    pub(crate) accuracy: f64,
    pub(crate) domain: Domain,
}

impl Spec {
    /// `accuracy` is DDSketch's relative error, the size `k` of KLL and REQ, or t-Digest's number
    /// of centroids. Only DDSketch keeps a reference time.
    pub fn new(kind: Kind, accuracy: Option<f64>, mut domain: Domain) -> Result<Self> {
        if let Domain::Time { reference, .. } = &mut domain
            && kind != Kind::Dd
        {
            *reference = 0;
        }
        Ok(Self {
            kind,
            accuracy: kind.check(accuracy.unwrap_or(kind.default_accuracy()))?,
            domain,
        })
    }

    /// The kind of sketch.
    pub fn kind(&self) -> Kind {
        self.kind
    }

    /// What the values are.
    pub fn domain(&self) -> Domain {
        self.domain
    }

    /// Fails, and says how they differ, unless the two are the same.
    pub fn check_same(&self, other: &Self) -> Result<()> {
        let differ = |what, left: &dyn ToString, right: &dyn ToString| {
            Err(Error::Mismatch { what, left: left.to_string(), right: right.to_string() })
        };
        match (self.domain, other.domain) {
            _ if self == other => Ok(()),
            _ if self.kind != other.kind => differ("kinds", &self.kind.name(), &other.kind.name()),
            _ if self.accuracy != other.accuracy => {
                differ("accuracies", &self.accuracy, &other.accuracy)
            }
            (Domain::Time { unit, reference }, Domain::Time { unit: theirs, reference: from })
                if unit == theirs =>
            {
                let time = |ticks: i64| {
                    DateTime::from_timestamp_secs(ticks / unit.per_second()).unwrap_or_default()
                };
                differ(
                    "reference times",
                    &time(reference),
                    &format!("{}; fix one with SET metafusion.as_of", time(from)),
                )
            }
            (left, right) => differ("types", &left, &right),
        }
    }
}
