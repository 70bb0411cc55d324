//! Windows whose start moves. A sketch cannot forget, so the frame's values are kept, in order,
//! and its quantiles are exact.

use datafusion::arrow::array::ArrayRef;
use datafusion::common::{ScalarValue, internal_err};
use datafusion::error::Result;
use datafusion::logical_expr::Accumulator;
use metafusion_sketch::{Summary, position};

use super::aggregate::Call;
use super::values::{Answers, ordinals};

/// Past this many new values, one sort is quicker than inserting each.
const FEW: usize = 16;

#[derive(Debug)]
pub struct Sliding {
    call: Call,
    sorted: Vec<i64>,
}

impl Sliding {
    pub fn new(call: Call) -> Self {
        Self { call, sorted: Vec::new() }
    }
}

impl Accumulator for Sliding {
    fn update_batch(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        let values = ordinals(&arguments[0])?;
        if values.len() > FEW {
            self.sorted.extend(values.iter().flatten());
            self.sorted.sort();
            return Ok(());
        }
        for value in values.iter().flatten() {
            self.sorted.insert(self.sorted.partition_point(|&it| it <= value), value);
        }
        Ok(())
    }

    fn retract_batch(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        for value in ordinals(&arguments[0])?.iter().flatten() {
            if let Some(at) = self.sorted.partition_point(|&it| it <= value).checked_sub(1) {
                self.sorted.remove(at);
            }
        }
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let answer = match &self.call.quantiles {
            Some(quantiles) if !self.sorted.is_empty() => {
                let at = |&it: &f64| self.sorted[position(it, self.sorted.len() as u64) as usize];
                let mut answers = Answers::default();
                answers.push_with(|out| out.extend(quantiles.iter().map(at)));
                answers.finish(&self.call.return_type)?
            }
            _ => {
                let mut summary = Summary::default();
                summary.add(&self.call.spec, &self.sorted);
                self.call.answer(&mut [summary])?
            }
        };
        ScalarValue::try_from_array(&answer, 0)
    }

    fn size(&self) -> usize {
        size_of::<Self>() + self.sorted.capacity() * size_of::<i64>()
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        internal_err!("a window has no partial state")
    }

    fn merge_batch(&mut self, _: &[ArrayRef]) -> Result<()> {
        internal_err!("a window has no partial state")
    }
}
