//! The trait, and its four implementations.

mod dd;
mod ranked;
mod td;

use std::any::Any;
use std::fmt::Debug;

use crate::{Kind, Result, Spec};

/// A mergeable summary of finite numbers.
pub trait Sketch: Any + Debug + Send + Sync {
    /// Adds numbers.
    fn add(&mut self, numbers: &[f64]);

    /// Adds what another sketch of the same [`Spec`] holds.
    ///
    /// # Panics
    /// If the other is of another kind.
    fn merge(&mut self, other: &dyn Sketch) -> Result<()>;

    /// How many numbers were added.
    fn count(&self) -> u64;

    /// Estimates the numbers at these positions in sorted order. Each is under the count.
    fn values_at(&mut self, positions: &[u64]) -> Vec<f64>;

    /// Estimates what share of the numbers is at most `number`.
    fn rank(&mut self, number: f64) -> f64;

    /// The sketch in the format of its own library.
    fn encode(&mut self) -> Vec<u8>;

    /// The memory that it holds.
    fn bytes(&self) -> usize;
}

impl Spec {
    /// An empty sketch. KLL and REQ toss coins, which follow from `seed`.
    ///
    /// # Panics
    /// For [`Kind::Exact`].
    pub fn sketch(&self, seed: u64) -> Box<dyn Sketch> {
        match self.kind {
            Kind::Dd => Box::new(dd::Dd::new(self)),
            Kind::Kll => Box::new(ranked::Kll::new(self.accuracy as u16, seed)),
            Kind::Req => Box::new(ranked::Req::new(self.accuracy as u16, seed)),
            Kind::Td => Box::new(td::Td::new(self.accuracy as usize)),
            Kind::Exact => panic!("exact summaries have no sketch"),
        }
    }

    pub(crate) fn decode_sketch(&self, bytes: &[u8], seed: u64) -> Result<Box<dyn Sketch>> {
        Ok(match self.kind {
            Kind::Dd => Box::new(dd::Dd::decode(self, bytes)?),
            Kind::Kll => Box::new(ranked::Kll::decode(bytes, seed)?),
            Kind::Req => Box::new(ranked::Req::decode(bytes, seed)?),
            Kind::Td => Box::new(td::Td::decode(self.accuracy as usize, bytes)?),
            Kind::Exact => return Err(crate::Error::damaged("exact values hold a sketch")),
        })
    }
}

fn same_kind<T: Sketch>(other: &dyn Sketch) -> &T {
    (other as &dyn Any).downcast_ref().expect("sketches of one kind")
}

/// The middle of each position's share of the ranks, which rounding cannot move to a neighbour's.
fn ranks_of(positions: &[u64], count: u64) -> Vec<f64> {
    positions.iter().map(|&at| ((at as f64 + 0.5) / count as f64).min(1.0)).collect()
}
