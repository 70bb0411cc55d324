//! The values of one group: raw while they are few, then in a sketch.

use crate::{Domain, Error, Kind, Result, Sketch, Spec};

/// Up to this many values are kept as they are. They take about as much room as a sketch.
pub const RAW_LIMIT: usize = 512;
/// How many numbers go to a sketch at a time.
const CHUNK: usize = 1024;
/// Two counts, and the totals of that many values, can be added without wrapping.
const MAX_COUNT: u64 = 1 << 62;

/// The first byte of an encoded summary.
const RAW_FORM: u8 = 0;
const SKETCH_FORM: u8 = 1;

/// Gives back a quantile that is from 0 to 1.
pub fn check_quantile(quantile: f64) -> Result<f64> {
    (0.0..=1.0).contains(&quantile).then_some(quantile).ok_or(Error::Quantile(quantile))
}

/// Where a quantile lies among `count` sorted values, of which there is at least one.
pub fn position(quantile: f64, count: u64) -> u64 {
    ((quantile * (count - 1) as f64) as u64).min(count - 1)
}

/// Summarises values, given as [ordinals](crate::Domain). Its count, total and ends are exact.
///
/// It does not hold its [`Spec`], which must be the same in each call.
#[derive(Debug, Default)]
pub struct Summary {
    /// All the values, or else those that still wait for the sketch.
    raw: Vec<i64>,
    large: Option<Box<Large>>,
}

#[derive(Debug)]
struct Large {
    tally: Tally,
    sketch: Box<dyn Sketch>,
}

/// What is known exactly of the values that went to a sketch.
#[derive(Clone, Copy, Debug)]
struct Tally {
    count: u64,
    least: i64,
    most: i64,
    /// Negative and positive infinities, which the sketches refuse.
    infinities: [u64; 2],
    total: i128,
}

impl Tally {
    fn of(values: &[i64]) -> Self {
        let (mut least, mut most, mut total) = (i64::MAX, i64::MIN, 0);
        for &value in values {
            (least, most, total) = (least.min(value), most.max(value), total + i128::from(value));
        }
        Self { count: values.len() as u64, least, most, infinities: [0; 2], total }
    }

    fn add(&mut self, other: &Self) {
        self.count += other.count;
        (self.least, self.most) = (self.least.min(other.least), self.most.max(other.most));
        self.infinities = [0, 1].map(|sign| self.infinities[sign] + other.infinities[sign]);
        self.total = self.total.saturating_add(other.total);
    }

    fn finite(&self) -> u64 {
        self.count - self.infinities[0] - self.infinities[1]
    }

    /// Sketches of other values get other coins, so that their errors do not add up.
    fn seed(&self) -> u64 {
        self.total as u64 ^ self.count
    }
}

impl Large {
    fn new(spec: &Spec, seed: u64) -> Box<Self> {
        Box::new(Self { tally: Tally::of(&[]), sketch: spec.sketch(seed) })
    }

    fn add(&mut self, spec: &Spec, values: &[i64]) {
        let mut numbers = Vec::with_capacity(values.len().min(CHUNK));
        for values in values.chunks(CHUNK) {
            self.tally.add(&Tally::of(values));
            numbers.clear();
            numbers.extend(values.iter().map(|&value| spec.domain.number(value)));
            if spec.domain == Domain::Float {
                numbers.retain(|number| {
                    self.tally.infinities[usize::from(*number > 0.0)] +=
                        u64::from(number.is_infinite());
                    number.is_finite()
                });
            }
            self.sketch.add(&numbers);
        }
    }
}

impl Summary {
    /// Adds values.
    #[inline]
    pub fn add(&mut self, spec: &Spec, values: &[i64]) {
        // Only DDSketch has no cost for each call.
        let is_long = values.len() >= if spec.kind == Kind::Dd { 16 } else { RAW_LIMIT / 2 };
        if let Some(large) = self.large.as_mut().filter(|_| is_long) {
            return large.add(spec, values);
        }
        if self.raw.len() + values.len() <= RAW_LIMIT || spec.kind == Kind::Exact {
            if self.room() < values.len() {
                let wanted = (self.raw.len() + values.len()).max(4);
                // Doubling must not pass the limit, nor a first run get more than it needs.
                let room = if self.raw.is_empty() { wanted } else { wanted.next_power_of_two() };
                self.raw.reserve_exact(room - self.raw.len());
            }
            return self.raw.extend_from_slice(values);
        }
        let seed = || Tally::of(&self.raw).seed() ^ Tally::of(values).seed();
        let large = self.large.get_or_insert_with(|| Large::new(spec, seed()));
        large.add(spec, &self.raw);
        self.raw.clear();
        if is_long {
            self.raw.shrink_to_fit();
        }
        self.add(spec, values);
    }

    /// Adds a value if that takes no more memory.
    #[inline]
    pub(crate) fn try_push(&mut self, value: i64) -> bool {
        let fits = self.room() > 0 && self.raw.len() != RAW_LIMIT;
        if fits {
            self.raw.push(value);
        }
        fits
    }

    fn room(&self) -> usize {
        self.raw.capacity() - self.raw.len()
    }

    /// Adds the values of another summary.
    pub fn merge(&mut self, spec: &Spec, other: &Self) -> Result<()> {
        if self.count() + other.count() > MAX_COUNT {
            return Err(Error::TooMany);
        }
        if let Some(theirs) = &other.large {
            let own = self.large.get_or_insert_with(|| Large::new(spec, !theirs.tally.seed()));
            own.sketch.merge(&*theirs.sketch)?;
            own.tally.add(&theirs.tally);
        }
        self.add(spec, &other.raw);
        Ok(())
    }

    /// Like [`Self::merge`], but copies nothing if this one is empty.
    pub fn absorb(&mut self, spec: &Spec, other: Self) -> Result<()> {
        if self.count() > 0 {
            return self.merge(spec, &other);
        }
        *self = other;
        Ok(())
    }

    /// Gives the sketch, if there is one, the values that wait for it.
    pub fn settle(&mut self, spec: &Spec) {
        self.settled(spec);
    }

    /// Forgets the values, and keeps some room for more.
    pub fn clear(&mut self) {
        self.raw.clear();
        self.raw.shrink_to(RAW_LIMIT);
        self.large = None;
    }

    /// How many values were added.
    pub fn count(&self) -> u64 {
        self.raw.len() as u64 + self.large.as_ref().map_or(0, |large| large.tally.count)
    }

    /// The sum of the ordinals, which for integers and times is that of the values.
    pub fn total(&self) -> i128 {
        let raw = Tally::of(&self.raw).total;
        raw.saturating_add(self.large.as_ref().map_or(0, |large| large.tally.total))
    }

    /// The memory that it holds, apart from its own size.
    pub fn bytes(&self) -> usize {
        let large = self.large.as_ref().map_or(0, |it| size_of::<Large>() + it.sketch.bytes());
        self.raw.capacity() * size_of::<i64>() + large
    }

    /// The sketch, with every value in it, unless the values are raw.
    fn settled(&mut self, spec: &Spec) -> Option<&mut Large> {
        let large = self.large.as_mut()?;
        large.add(spec, &self.raw);
        self.raw.clear();
        Some(large)
    }

    /// Appends the value at each quantile, or nothing if there are no values. The quantiles 0 and 1
    /// are exact, and the others lie between them.
    pub fn quantiles(&mut self, spec: &Spec, quantiles: &[f64], out: &mut Vec<i64>) {
        let count = self.count();
        let positions = quantiles.iter().map(|&quantile| position(quantile, count));
        let Some(Large { tally, sketch }) = self.settled(spec) else {
            if count > 0 {
                self.raw.sort_unstable();
                out.extend(positions.map(|at| self.raw[at as usize]));
            }
            return;
        };
        let (first, end) = (tally.infinities[0], count - tally.infinities[1]);
        let is_estimated = |at: &u64| (first.max(1)..end.min(count - 1)).contains(at);
        let wanted: Vec<_> = positions.clone().filter(is_estimated).map(|at| at - first).collect();
        let estimates = if wanted.is_empty() { Vec::new() } else { sketch.values_at(&wanted) };
        let mut estimates = estimates.into_iter();
        out.extend(positions.map(
            |at| match is_estimated(&at).then(|| estimates.next()).flatten() {
                Some(number) => spec.domain.ordinal(number).clamp(tally.least, tally.most),
                None if at < first.max(1) => tally.least,
                None => tally.most,
            },
        ));
    }

    /// What share of the values is at most `value`, if there are any.
    pub fn rank(&mut self, spec: &Spec, value: i64) -> Option<f64> {
        let count = Some(self.count() as f64).filter(|&count| count > 0.0)?;
        let Some(Large { tally, sketch }) = self.settled(spec) else {
            return Some(self.raw.iter().filter(|&&it| it <= value).count() as f64 / count);
        };
        if !(tally.least..tally.most).contains(&value) {
            return Some(f64::from(value >= tally.most));
        }
        let number = spec.domain.number(value);
        let has_share = tally.finite() > 0 && number.is_finite();
        let share = if has_share { sketch.rank(number) } else { 0.0 };
        Some((tally.infinities[0] as f64 + share * tally.finite() as f64) / count)
    }

    /// Appends the summary, without its [`Spec`]. To keep it, use [`store`](crate::store).
    pub fn encode(&mut self, spec: &Spec, out: &mut Vec<u8>) {
        let Some(Large { tally, sketch }) = self.settled(spec) else {
            return Self::encode_values(&self.raw, out);
        };
        out.push(SKETCH_FORM);
        let [negative, positive] = tally.infinities;
        let words = [tally.count, tally.least as u64, tally.most as u64, negative, positive];
        out.extend(words.map(u64::to_le_bytes).as_flattened());
        out.extend(tally.total.to_le_bytes());
        out.extend(sketch.encode());
    }

    /// Appends what [`Self::encode`] would for a summary of these few values.
    #[inline]
    pub fn encode_values(values: &[i64], out: &mut Vec<u8>) {
        out.push(RAW_FORM);
        out.extend(values.iter().flat_map(|value| value.to_le_bytes()));
    }

    /// Adds the values of an encoded summary.
    pub fn merge_encoded(&mut self, spec: &Spec, bytes: &[u8]) -> Result<()> {
        match bytes.split_first() {
            Some((&RAW_FORM, values)) if values.len() % 8 == 0 => {
                let mut buffer = [0; 64];
                for words in values.as_chunks().0.chunks(buffer.len()) {
                    buffer
                        .iter_mut()
                        .zip(words)
                        .for_each(|(to, &from)| *to = i64::from_le_bytes(from));
                    self.add(spec, &buffer[..words.len()]);
                }
                Ok(())
            }
            Some((&SKETCH_FORM, rest)) => {
                let large = Some(Box::new(decode_large(spec, rest)?));
                self.absorb(spec, Self { raw: Vec::new(), large })
            }
            _ => Err(Error::damaged("its values are of no known form")),
        }
    }
}

fn decode_large(spec: &Spec, bytes: &[u8]) -> Result<Large> {
    let short = || Error::damaged("it is cut short");
    let (words, rest) = bytes.split_first_chunk::<40>().ok_or_else(short)?;
    let (total, rest) = rest.split_first_chunk().ok_or_else(short)?;
    let [count, least, most, negative, positive] =
        std::array::from_fn(|at| u64::from_le_bytes(words.as_chunks().0[at]));
    let tally = Tally {
        count,
        least: least.cast_signed(),
        most: most.cast_signed(),
        infinities: [negative, positive],
        total: i128::from_le_bytes(*total),
    };
    let sketch = spec.decode_sketch(rest, tally.seed())?;
    let parts = [sketch.count(), negative, positive].map(u128::from);
    match (1..=MAX_COUNT).contains(&count)
        && parts.iter().sum::<u128>() == count.into()
        && tally.least <= tally.most
    {
        true => Ok(Large { tally, sketch }),
        false => Err(Error::damaged("its counts do not agree")),
    }
}
