//! DDSketch, in Datadog's encoding.
//!
//! It is Apache's implementation. The sketches-ddsketch crate decodes into 2,048 buckets and merges
//! any others, which breaks the bound, and it has only the slower, logarithmic mapping.

use datasketches::ddsketch::{DdSketch, DdSketchBuilder, MappingKind, StoreKind};

use super::{Sketch, same_kind};
use crate::{Error, Result, Spec};

#[derive(Debug)]
pub struct Dd(DdSketch);

impl Dd {
    pub fn new(spec: &Spec) -> Self {
        // Rounding to a whole value can double the error: no integer is within 1% of 51 and 52.
        let share = if spec.domain.is_coarse() { 0.499 } else { 0.999 };
        let builder = DdSketchBuilder::new(spec.accuracy * share)
            .mapping(MappingKind::Cubic)
            .store(StoreKind::UnboundedDense);
        Self(builder.build().expect("the accuracy was checked"))
    }

    pub fn decode(spec: &Spec, bytes: &[u8]) -> Result<Self> {
        let mut sketch = Self::new(spec);
        sketch.0.merge_datadog_binary(bytes).map_err(Error::damaged)?;
        Ok(sketch)
    }
}

impl Sketch for Dd {
    fn add(&mut self, numbers: &[f64]) {
        numbers.iter().for_each(|&number| self.0.update(number));
    }

    fn merge(&mut self, other: &dyn Sketch) -> Result<()> {
        self.0.merge(&same_kind::<Self>(other).0).map_err(Error::damaged)
    }

    fn count(&self) -> u64 {
        self.0.total_weight()
    }

    fn values_at(&mut self, positions: &[u64]) -> Vec<f64> {
        // The library looks up the position floor(rank * last).
        let last = (self.count() - 1) as f64;
        let ranks: Vec<_> =
            positions.iter().map(|&at| ((at as f64 + 0.5) / last).min(1.0)).collect();
        self.0.quantiles(&ranks).ok().flatten().expect("ranks in range, and some numbers")
    }

    fn rank(&mut self, number: f64) -> f64 {
        // This takes in the bucket of the number itself, and no later one.
        let most = number + number.abs() * self.0.relative_accuracy();
        let below = self.0.iter().take_while(|&(value, _)| value <= most);
        below.map(|(_, count)| count).sum::<u64>() as f64 / self.count() as f64
    }

    fn encode(&mut self) -> Vec<u8> {
        // It fails only for a bucket of over 2^53 numbers.
        self.0.serialize_datadog_binary().unwrap_or_default()
    }

    fn bytes(&self) -> usize {
        self.0.estimated_size()
    }
}
