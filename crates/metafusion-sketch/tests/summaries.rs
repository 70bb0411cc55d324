//! Summaries against exact quantiles, and their stored form.

use fastrand::Rng;
use metafusion_sketch::{
    Domain, Error, Groups, Kind, RAW_LIMIT, Spec, Summary, TimeUnit, float_ordinal, load, store,
};

const COUNT: usize = 40_000;
const QUANTILES: [f64; 11] = [0.0, 0.001, 0.01, 0.1, 0.25, 0.5, 0.75, 0.9, 0.99, 0.999, 1.0];
const MIDNIGHT: i64 = 1_798_848_000_000_000;
const TIMES: Domain = Domain::Time { unit: TimeUnit::Microsecond, reference: MIDNIGHT };

fn shapes(seed: u64) -> [(&'static str, Vec<i64>); 5] {
    let mut random = Rng::with_seed(seed);
    let mut heavy = || (random.u64(..) >> random.u32(20..64)) as i64;
    let heavy_tailed: Vec<_> = (0..COUNT).map(|_| heavy()).collect();
    let bursts: Vec<_> = (0..40).map(|_| heavy()).collect();
    let bursty = (0..COUNT).map(|at| bursts[at * bursts.len() / COUNT] + random.i64(0..1000));
    [
        ("bursty", bursty.collect()),
        ("heavy-tailed", heavy_tailed),
        ("sorted", (0..COUNT as i64).map(|at| at * at).collect()),
        ("constant", vec![4096; COUNT]),
        ("small", (0..COUNT).map(|_| random.i64(-300..300)).collect()),
    ]
}

fn spec(kind: Kind, domain: Domain) -> Spec {
    Spec::new(kind, None, domain).unwrap()
}

/// Summarises the values in parts, which pass through the stored form.
fn summarise(spec: &Spec, values: &[i64], parts: usize) -> Summary {
    let mut whole = Summary::default();
    for part in values.chunks(values.len().div_ceil(parts)) {
        let mut summary = Summary::default();
        part.chunks(700).for_each(|batch| summary.add(spec, batch));
        let (loaded, summary) = load(&stored(spec, &mut summary)).unwrap();
        assert_eq!(loaded, *spec);
        whole.merge(spec, &summary).unwrap();
    }
    whole
}

fn stored(spec: &Spec, summary: &mut Summary) -> Vec<u8> {
    let mut bytes = Vec::new();
    store(spec, summary, &mut bytes);
    bytes
}

fn quantiles(spec: &Spec, summary: &mut Summary, wanted: &[f64]) -> Vec<i64> {
    let mut values = Vec::new();
    summary.quantiles(spec, wanted, &mut values);
    values
}

fn sorted(values: &[i64]) -> Vec<i64> {
    let mut values = values.to_vec();
    values.sort();
    values
}

fn exact(sorted: &[i64], quantile: f64) -> i64 {
    sorted[(quantile * (sorted.len() - 1) as f64).floor() as usize]
}

/// How far a quantile is from the ranks that `value` has.
fn rank_error(sorted: &[i64], value: i64, quantile: f64) -> f64 {
    let [first, end] = [value, value + 1]
        .map(|bound| sorted.partition_point(|&it| it < bound) as f64 / sorted.len() as f64);
    (first - quantile).max(quantile - end).max(0.0)
}

#[test]
fn dd_is_within_its_share_of_the_value_however_it_is_split() {
    for (accuracy, (shape, values)) in
        [0.01, 0.0005].into_iter().flat_map(|it| shapes(1).map(|shape| (it, shape)))
    {
        let (spec, truth) =
            (Spec::new(Kind::Dd, Some(accuracy), Domain::Signed).unwrap(), sorted(&values));
        let wanted: Vec<_> = (0..=1000).map(|it| f64::from(it) / 1000.0).collect();
        let answers = [1, 7, 500]
            .map(|parts| quantiles(&spec, &mut summarise(&spec, &values, parts), &wanted));
        assert!(answers.iter().all(|it| *it == answers[0]), "{shape}");
        for (&quantile, &answer) in wanted.iter().zip(&answers[0]) {
            let truth = exact(&truth, quantile);
            assert!(
                answer.abs_diff(truth) as f64 <= accuracy * truth.abs() as f64,
                "{shape} {quantile}: {answer} {truth}"
            );
        }
    }
}

#[test]
fn dd_times_are_within_a_hundredth_of_their_age() {
    let mut random = Rng::with_seed(2);
    // From 1901 to 2446, with many near the reference.
    let mut time =
        || (random.i64(-2_147_483_648..15_032_385_535) * 1_000_000 - MIDNIGHT) >> random.u32(0..30);
    let times: Vec<_> = (0..COUNT).map(|_| MIDNIGHT + time()).collect();
    let (spec, truth) = (spec(Kind::Dd, TIMES), sorted(&times));
    for (quantile, answer) in
        QUANTILES.iter().zip(quantiles(&spec, &mut summarise(&spec, &times, 5), &QUANTILES))
    {
        let truth = exact(&truth, *quantile);
        assert!(answer.abs_diff(truth) <= truth.abs_diff(MIDNIGHT) / 100, "{quantile}");
    }
}

#[test]
fn the_others_are_within_their_bounds_of_rank() {
    // DataSketches gives 1.33% for KLL with k = 200, at 99% confidence. For REQ it gives a standard
    // error of min(0.1306 (1 - q), 0.084) / k, of which three are allowed. t-Digest has no bound:
    // the widest of 200 centroids spans 1% of the ranks.
    let bound = |kind, quantile: f64| match kind {
        Kind::Kll => 0.0133,
        Kind::Req => 3.0 * (0.1306 * (1.0 - quantile)).min(0.084) / 12.0,
        _ => 0.015,
    };
    for kind in [Kind::Kll, Kind::Req, Kind::Td] {
        for ((shape, values), parts) in
            shapes(3).iter().flat_map(|it| [1, 2, 7, 64, 1000].map(|parts| (it, parts)))
        {
            let (spec, truth) = (spec(kind, Domain::Signed), sorted(values));
            let answers = quantiles(&spec, &mut summarise(&spec, values, parts), &QUANTILES);
            assert_eq!([answers[0], answers[10]], [truth[0], truth[COUNT - 1]]);
            for (&quantile, answer) in QUANTILES.iter().zip(answers) {
                let error = rank_error(&truth, answer, quantile) - 1.0 / COUNT as f64;
                assert!(
                    error <= bound(kind, quantile),
                    "{kind:?} {shape} in {parts}: {quantile} is {error} off"
                );
            }
        }
    }
}

#[test]
fn ranks_count_the_values_that_are_no_greater() {
    let values: Vec<_> = (0..COUNT as i64).map(|at| if at % 2 == 0 { 4096 } else { at }).collect();
    for kind in Kind::SKETCHES {
        let spec = spec(kind, Domain::Signed);
        let mut summary = summarise(&spec, &values, 3);
        for (value, truth) in
            [(0, 0.0), (2000, 0.025), (4096, 0.5512), (30_000, 0.875), (39_999, 1.0)]
        {
            let rank = summary.rank(&spec, value).unwrap();
            assert!((rank - truth).abs() < 0.02, "{kind:?}: {value} has rank {rank}");
        }
        assert_eq!(Summary::default().rank(&spec, 1), None);
    }
}

#[test]
fn few_values_are_exact_and_totals_do_not_wrap() {
    let values: Vec<_> = (0..RAW_LIMIT as i64).map(|at| i64::MAX - at * 3).collect();
    for kind in Kind::SKETCHES {
        let spec = spec(kind, Domain::Signed);
        let mut summary = summarise(&spec, &values, 9);
        assert_eq!(
            quantiles(&spec, &mut summary, &QUANTILES),
            QUANTILES.map(|it| exact(&sorted(&values), it))
        );
        summary.add(&spec, &[i64::MAX; 1000]);
        assert_eq!(summary.total(), 1512 * i128::from(i64::MAX) - 3 * 511 * 256);
    }
}

#[test]
fn infinities_and_extremes_keep_their_places() {
    let floats = [f64::NEG_INFINITY, -1e300, 1e-300, f64::MAX, f64::INFINITY];
    let values: Vec<_> = floats.iter().flat_map(|&it| [float_ordinal(it); 1000]).collect();
    for kind in Kind::SKETCHES {
        let spec = spec(kind, Domain::Float);
        let answers =
            quantiles(&spec, &mut summarise(&spec, &values, 4), &[0.1, 0.3, 0.5, 0.7, 0.9]);
        for (answer, truth) in answers.into_iter().map(|it| Domain::Float.number(it)).zip(floats) {
            assert!(
                answer == truth || (answer / truth - 1.0).abs() <= 0.01,
                "{kind:?}: {answer} for {truth}"
            );
        }
        let mut infinite = summarise(&spec, &values[..1000], 1);
        assert_eq!(quantiles(&spec, &mut infinite, &[0.5]), [values[0]]);
    }
}

#[test]
fn groups_know_their_memory() {
    let (mut groups, mut random) = (Groups::new(spec(Kind::Dd, Domain::Signed)), Rng::with_seed(4));
    groups.grow_to(1000);
    let empty = groups.bytes();
    let ids: Vec<_> = (0..COUNT).map(|_| random.usize(..1000) >> random.u32(..10)).collect();
    groups.add(&ids, &shapes(4)[1].1);
    let held = groups.bytes() - empty;
    let summaries = groups.take_first(1000);
    assert_eq!(summaries.iter().map(Summary::bytes).sum::<usize>(), held);
    assert_eq!(summaries[0].count() as usize, ids.iter().filter(|&&id| id == 0).count());
    assert_eq!(groups.bytes(), 0);
}

#[test]
fn damage_is_refused_even_under_a_right_checksum() {
    let mut random = Rng::with_seed(5);
    for (kind, count) in Kind::SKETCHES.into_iter().flat_map(|kind| [(kind, 10), (kind, 3000)]) {
        let spec = spec(kind, Domain::Signed);
        let good = stored(&spec, &mut summarise(&spec, &shapes(5)[1].1[..count], 1));
        for _ in 0..300 {
            let (mut bytes, end) = (good.clone(), good.len() - 4);
            let reach = if random.bool() { end.min(130) } else { end };
            bytes[random.usize(..reach)] ^= random.u8(1..);
            assert!(matches!(load(&bytes), Err(Error::Damaged(_))));
            assert!(load(&good[..random.usize(..good.len())]).is_err());
            let checksum = crc32fast::hash(&bytes[..end]);
            bytes[end..].copy_from_slice(&checksum.to_le_bytes());
            if let Ok((spec, mut summary)) = load(&bytes) {
                assert_eq!(quantiles(&spec, &mut summary, &QUANTILES).len(), QUANTILES.len());
            }
        }
    }
}

#[test]
fn unlike_sketches_say_how_they_differ() {
    let other_day = Domain::Time { unit: TimeUnit::Microsecond, reference: 0 };
    let differ = |left: Spec, right: Spec| left.check_same(&right).unwrap_err().to_string();
    assert!(
        differ(spec(Kind::Dd, TIMES), spec(Kind::Kll, TIMES))
            .contains("kinds do not merge: dd and kll")
    );
    assert!(
        differ(spec(Kind::Dd, TIMES), spec(Kind::Dd, Domain::Float))
            .contains("times in µs and floats")
    );
    assert!(differ(spec(Kind::Dd, TIMES), spec(Kind::Dd, other_day)).contains("reference times"));
    assert_eq!(spec(Kind::Kll, TIMES), spec(Kind::Kll, other_day));
}

#[test]
fn the_libraries_read_what_follows_the_header() {
    use datasketches::common::{NonNanFloat, SearchCriteria};
    use datasketches::ddsketch::{DatadogDeserializer, DdSketch, StoreKind};
    use datasketches::req::ReqSketch;

    let sketch = |kind| {
        let spec = spec(kind, Domain::Signed);
        let bytes = stored(&spec, &mut summarise(&spec, &Vec::from_iter(1..=10_000), 1));
        bytes[80..bytes.len() - 4].to_vec()
    };
    let datadog = DatadogDeserializer::binary(StoreKind::Sparse);
    let dd = DdSketch::<u64>::deserialize_with(&sketch(Kind::Dd), datadog).unwrap();
    assert!((dd.quantile(0.9).unwrap().unwrap() - 9000.0).abs() <= 45.0);
    let req = ReqSketch::<NonNanFloat<f64>>::deserialize(&sketch(Kind::Req)).unwrap();
    assert!(
        (*req.quantile(0.9, SearchCriteria::Inclusive).unwrap().unwrap() - 9000.0).abs() <= 45.0
    );
}
