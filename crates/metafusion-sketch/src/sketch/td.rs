//! t-Digest, in the verbose encoding of its author's `MergingDigest`.

use tdigest::{Centroid, TDigest};

use super::{Sketch, ranks_of, same_kind};
use crate::{Error, Result};

const VERBOSE_ENCODING: u32 = 1;
/// The encoding, the least and greatest numbers, the compression, and how many centroids follow.
const HEADER_BYTES: usize = 32;

/// It buffers nothing: a summary has done that.
#[derive(Debug)]
pub struct Td(TDigest);

impl Td {
    pub fn new(centroids: usize) -> Self {
        Self(TDigest::new_with_size(centroids))
    }

    pub fn decode(size: usize, bytes: &[u8]) -> Result<Self> {
        let wrong = || Error::damaged("its centroids are not valid");
        let (header, rest) = bytes.split_first_chunk::<HEADER_BYTES>().ok_or_else(wrong)?;
        let doubles = |bytes: &[u8]| -> Vec<f64> {
            bytes.as_chunks().0.iter().map(|&it| f64::from_be_bytes(it)).collect()
        };
        let (ends, pairs) = (doubles(&header[4..20]), doubles(rest));
        let (pairs, range) = (pairs.as_chunks::<2>().0, ends[0]..=ends[1]);
        let count: f64 = pairs.iter().map(|[weight, _]| weight).sum();
        let is_valid = header[..4] == VERBOSE_ENCODING.to_be_bytes()
            && header[28..] == (pairs.len() as u32).to_be_bytes()
            && rest.len() == 16 * pairs.len()
            && ends.iter().chain([&count]).all(|it| it.is_finite())
            && pairs.iter().all(|[weight, mean]| *weight >= 1.0 && range.contains(mean));
        if !is_valid {
            return Err(wrong());
        }
        let centroids = pairs.iter().map(|&[weight, mean]| Centroid::new(mean, weight)).collect();
        // No answer needs the sum.
        Ok(Self(TDigest::new(centroids, 0.0, count, Some(ends[1]), Some(ends[0]), size)))
    }
}

impl Sketch for Td {
    fn add(&mut self, numbers: &[f64]) {
        let mut ordinals: Vec<_> = numbers.iter().copied().map(crate::float_ordinal).collect();
        ordinals.sort_unstable();
        self.0 =
            self.0.merge_sorted(ordinals.into_iter().map(crate::domain::ordinal_float).collect());
    }

    fn merge(&mut self, other: &dyn Sketch) -> Result<()> {
        let both = vec![std::mem::take(&mut self.0), same_kind::<Self>(other).0.clone()];
        self.0 = TDigest::merge_digests(both);
        Ok(())
    }

    fn count(&self) -> u64 {
        self.0.count() as u64
    }

    fn values_at(&mut self, positions: &[u64]) -> Vec<f64> {
        let values = self.0.quantiles(&ranks_of(positions, self.count()));
        values.into_iter().map(|value| value.expect("some numbers")).collect()
    }

    fn rank(&mut self, number: f64) -> f64 {
        // At a number that many share, the library gives the middle of their ranks.
        self.0.estimate_rank(number.next_up()).unwrap_or(0.0)
    }

    fn encode(&mut self) -> Vec<u8> {
        let (digest, mut bytes) = (&self.0, VERBOSE_ENCODING.to_be_bytes().to_vec());
        let header = [digest.min(), digest.max(), Some(digest.max_size() as f64)];
        bytes.extend(header.iter().flat_map(|it| it.unwrap_or(0.0).to_be_bytes()));
        bytes.extend((digest.centroids().len() as u32).to_be_bytes());
        for centroid in digest.centroids() {
            bytes.extend([centroid.weight(), centroid.mean()].map(f64::to_be_bytes).as_flattened());
        }
        bytes
    }

    fn bytes(&self) -> usize {
        size_of::<Self>() + self.0.max_size() * size_of::<Centroid>()
    }
}
