//! KLL and REQ, in the formats of Apache DataSketches for doubles.

use datasketches::codec::{BytesReader, BytesWriter, Value};
use datasketches::common::SearchCriteria::{Exclusive, Inclusive};
use datasketches::kll::KllSketch;
use datasketches::req::{RankAccuracy, ReqSketch};

use super::{Sketch, ranks_of, same_kind};
use crate::domain::{float_ordinal, ordinal_float};
use crate::{Error, Result};

const MANY: usize = 256;

/// A double that is compared as an integer, which sorts faster.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Item(i64);

impl Value for Item {
    fn encode(&self, writer: &mut BytesWriter) {
        ordinal_float(self.0).encode(writer);
    }

    fn decode(reader: &mut BytesReader<'_>) -> Result<Self, datasketches::error::Error> {
        f64::decode(reader).map(float_ordinal).map(Self)
    }
}

#[derive(Debug)]
pub struct Kll(KllSketch<Item>);

impl Kll {
    pub fn new(k: u16, seed: u64) -> Self {
        Self(KllSketch::new(k).expect("k was checked").with_random_seed(seed))
    }

    fn stage(&self) -> Self {
        Self::new(self.0.k(), self.count())
    }

    fn absorb(&mut self, other: &Self) -> Result<()> {
        self.0.merge(&other.0);
        Ok(())
    }
}

#[derive(Debug)]
pub struct Req(ReqSketch<Item>);

impl Req {
    pub fn new(k: u16, seed: u64) -> Self {
        let sketch = ReqSketch::new(k, RankAccuracy::HighRank).expect("k was checked");
        Self(sketch.with_random_seed(seed))
    }

    /// It is large enough to hold a chunk as it is.
    fn stage(&self) -> Self {
        Self::new(1024, self.count())
    }

    fn absorb(&mut self, other: &Self) -> Result<()> {
        self.0.merge(&other.0).map_err(Error::damaged)
    }
}

/// The two have the same methods, but share no trait.
macro_rules! ranked_sketch {
    ($name:ident, $inner:ident) => {
        impl $name {
            pub fn decode(bytes: &[u8], seed: u64) -> Result<Self> {
                Ok(Self($inner::deserialize(bytes).map_err(Error::damaged)?.with_random_seed(seed)))
            }
        }

        impl Sketch for $name {
            fn add(&mut self, numbers: &[f64]) {
                // A tall sketch compacts every few updates. Through a new one it takes half as long.
                let mut stage = (numbers.len() >= MANY).then(|| self.stage());
                let first = stage.as_mut().unwrap_or(self);
                numbers.iter().for_each(|&number| first.0.update(Item(float_ordinal(number))));
                if let Some(stage) = stage {
                    self.absorb(&stage).expect("sketches of one kind merge");
                }
            }

            fn merge(&mut self, other: &dyn Sketch) -> Result<()> {
                self.absorb(same_kind(other))
            }

            fn count(&self) -> u64 {
                self.0.total_weight()
            }

            fn values_at(&mut self, positions: &[u64]) -> Vec<f64> {
                let items = self.0.quantiles(&ranks_of(positions, self.count()), Exclusive);
                let items = items.ok().flatten().expect("ranks in range, and some numbers");
                items.into_iter().map(|item| ordinal_float(item.0)).collect()
            }

            fn rank(&mut self, number: f64) -> f64 {
                self.0.rank(&Item(float_ordinal(number)), Inclusive).unwrap_or(0.0)
            }

            fn encode(&mut self) -> Vec<u8> {
                self.0.serialize()
            }

            fn bytes(&self) -> usize {
                self.0.estimated_size()
            }
        }
    };
}

ranked_sketch!(Kll, KllSketch);
ranked_sketch!(Req, ReqSketch);
