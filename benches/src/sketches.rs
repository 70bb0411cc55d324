//! Each sketch's error, size and speed on values like those of a file system.

use std::time::Instant;

use metafusion::sketch::{Domain, Kind, Spec, Summary, TimeUnit, position, store};

use crate::Result;
use crate::picture::{Panel, draw};

const USERS: usize = 20;
const FILES: usize = 500_000;
/// Each user's files are summarised in this many parts, which are then merged.
const PARTS: usize = 8;
const QUANTILES: [f64; 6] = [0.1, 0.25, 0.5, 0.75, 0.9, 0.99];
const DAY: f64 = 86_400e6;
const NOW: i64 = 1_800_000_000_000_000;

/// Log-normal around 20 KB, with some files empty and some of one common size.
fn sizes() -> Vec<i64> {
    let normal = || (0..12).map(|_| fastrand::f64()).sum::<f64>() - 6.0;
    let size = |_| match fastrand::u8(..100) {
        ..3 => 0,
        3..8 => 4096,
        _ => (10.0 + 3.5 * normal()).exp() as i64,
    };
    (0..FILES).map(size).collect()
}

/// Bursts of up to an hour, from a day to ten years ago.
fn times() -> Vec<i64> {
    let burst = || {
        let start = NOW - (3650_f64.powf(fastrand::f64()) * DAY) as i64;
        (0..1 << fastrand::u32(4..15)).map(move |_| start + fastrand::i64(0..3600) * 1_000_000)
    };
    std::iter::repeat_with(burst).flatten().take(FILES).collect()
}

/// The worst errors, and the mean costs.
#[derive(Clone, Copy, Default)]
struct Score {
    value_error: f64,
    rank_error: f64,
    bytes: f64,
    nanoseconds: f64,
}

fn score(kind: Kind, domain: Domain, users: &[Vec<i64>]) -> Result<Score> {
    let (spec, mut score) = (Spec::new(kind, None, domain)?, Score::default());
    for values in users {
        let (started, mut whole) = (Instant::now(), Summary::default());
        for part in values.chunks(FILES / PARTS) {
            let mut summary = Summary::default();
            summary.add(&spec, part);
            whole.merge(&spec, &summary)?;
        }
        score.nanoseconds += started.elapsed().as_nanos() as f64 / (USERS * FILES) as f64;
        let (mut answers, mut stored, mut sorted) = (Vec::new(), Vec::new(), values.clone());
        whole.quantiles(&spec, &QUANTILES, &mut answers);
        store(&spec, &mut whole, &mut stored);
        score.bytes += stored.len() as f64 / USERS as f64;
        sorted.sort_unstable();
        for (quantile, answer) in QUANTILES.into_iter().zip(answers) {
            let truth = domain.number(sorted[position(quantile, FILES as u64) as usize]);
            score.value_error = score.value_error.max((domain.number(answer) / truth - 1.0).abs());
            let rank = |bound| sorted.partition_point(|&it| it < bound) as f64 / FILES as f64;
            score.rank_error =
                score.rank_error.max(rank(answer) - quantile).max(quantile - rank(answer + 1));
        }
    }
    Ok(score)
}

pub fn run() -> Result<()> {
    fastrand::seed(1);
    let time = Domain::Time { unit: TimeUnit::Microsecond, reference: NOW };
    let mut panels = Vec::new();
    for (what, domain, make) in
        [("Sizes", Domain::Signed, sizes as fn() -> _), ("Ages", time, times)]
    {
        let users: Vec<_> = std::iter::repeat_with(make).take(USERS).collect();
        let scores = Kind::SKETCHES
            .iter()
            .map(|&kind| score(kind, domain, &users))
            .collect::<Result<Vec<_>>>()?;
        let panel = |title, unit, value: fn(&Score) -> f64| Panel {
            title: format!("{what}: {title}"),
            unit,
            bars: Kind::SKETCHES
                .map(Kind::name)
                .into_iter()
                .zip(scores.iter().map(value))
                .collect(),
        };
        panels.extend([
            panel("worst error of value", "%", |it| 100.0 * it.value_error),
            panel("worst error of rank", "%", |it| 100.0 * it.rank_error),
            panel("stored size", " KB", |it| it.bytes / 1000.0),
            panel("time for a value", " ns", |it| it.nanoseconds),
        ]);
    }
    println!("{}", draw(&panels, 4));
    Ok(())
}
