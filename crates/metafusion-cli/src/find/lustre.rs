//! The SQL of the tests that `lfs find` adds.

use std::ffi::OsStr;
use std::ops::RangeInclusive;

use super::arguments::Amount;
use super::logic::Logic;
use super::predicates::{Fault, Tests};
use crate::subject::quoted;

const PATTERNS: [(&str, i64); 4] =
    [("raid0", 0x1), ("mdt", 0x100), ("overstriping", 0x200), ("released", 0x8000_0000)];
const COMPONENT_FLAGS: [(&str, i64); 9] = [
    ("stale", 0x1),
    ("prefrd", 0x2),
    ("prefwr", 0x4),
    ("prefer", 0x6),
    ("offline", 0x8),
    ("init", 0x10),
    ("nosync", 0x20),
    ("extension", 0x40),
    ("parity", 0x80),
];
const MIRROR_STATES: [(&str, i64); 4] = [("none", 0), ("ro", 1), ("wp", 2), ("sp", 3)];
const HASHES: [(&str, i64); 5] =
    [("none", 0), ("all_char", 1), ("fnv_1a_64", 2), ("crush", 3), ("crush2", 4)];

/// Reads `0,3-5` or `alpha-OST000a_UUID`.
fn indexes(text: &str) -> Option<Vec<RangeInclusive<u16>>> {
    let range = |item: &str| {
        if let Some((_, hex)) = item.rsplit_once("OST").or(item.rsplit_once("MDT")) {
            return u16::from_str_radix(hex.trim_end_matches("_UUID"), 16).ok().map(|it| it..=it);
        }
        let (first, last) = item.split_once('-').unwrap_or((item, item));
        Some(first.parse().ok()?..=last.parse().ok()?).filter(|it| !it.is_empty())
    };
    text.split(',').map(range).collect()
}

/// Whether the word after `--ost` belongs to the test, and is no device.
pub fn is_ost_list(word: &OsStr) -> bool {
    let is_named_as_file =
        |it: &&str| it.contains('/') || it.contains("OST") && std::path::Path::new(it).exists();
    word.to_str().filter(|it| !is_named_as_file(it)).and_then(indexes).is_some()
}

fn numbers(text: &str, known: &[(&str, i64)]) -> Result<Vec<i64>, String> {
    let numbers = text.split(',').map(|name| known.iter().find(|it| it.0 == name).map(|it| it.1));
    let names = || known.iter().map(|it| it.0).collect::<Vec<_>>().join(", ");
    numbers.collect::<Option<_>>().ok_or_else(|| format!("expected some of {}", names()))
}

fn listed<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
    items.into_iter().map(|it| it.to_string()).collect::<Vec<_>>().join(", ")
}

/// `None` if there is no such test.
pub fn test(tests: &Tests, name: &str, argument: &str) -> Option<Result<Logic, Fault>> {
    // What has no layout fails each test of one.
    let on =
        |column, sql: Result<String, Fault>| tests.on(column, format!("coalesce({}, false)", sql?));
    let targets = || {
        Ok::<_, Fault>(listed(
            indexes(argument).ok_or("expected indexes such as 0,3-5")?.into_iter().flatten(),
        ))
    };
    let count =
        |column| on(column, Amount::count(argument).map(|it| it.sql(column)).map_err(Into::into));
    let among = |column, known| {
        on(
            column,
            numbers(argument, known)
                .map(|it| format!("{column} IN ({})", listed(it)))
                .map_err(Into::into),
        )
    };
    let bits =
        |known| Ok::<_, Fault>(numbers(argument, known)?.into_iter().fold(0, |all, bit| all | bit));
    Some(match name {
        "ost" | "obd" | "O" => {
            on("osts", targets().map(|it| format!("array_has_any(osts, [{it}])")))
        }
        "mdt-index" | "m" => on("mdt_index", targets().map(|it| format!("mdt_index IN ({it})"))),
        "pool" => on(
            "pools",
            Ok(match argument {
                "" => "empty(pools)".into(),
                "*" => "NOT empty(pools)".into(),
                // The file system's name may come first.
                pool => format!(
                    "array_has(pools, {})",
                    quoted(pool.split_once('.').map_or(pool, |it| it.1))
                ),
            }),
        ),
        "stripe-count" => count("stripe_count"),
        "stripe-size" => on(
            "stripe_size",
            Amount::size(argument, 1).map(|it| it.sql("stripe_size")).map_err(Into::into),
        ),
        "mirror-count" => count("mirror_count"),
        "comp-count" | "component-count" => count("comp_count"),
        "mdt-count" => count("mdt_count"),
        "mdt-hash" => among("mdt_hash", &HASHES),
        "mirror-state" => among("mirror_state", &MIRROR_STATES),
        "layout" => on("pattern", bits(&PATTERNS).map(|it| format!("(pattern & {it}) <> 0"))),
        "comp-flags" | "component-flags" => {
            on("comp_flags", bits(&COMPONENT_FLAGS).map(|it| format!("(comp_flags & {it}) = {it}")))
        }
        "foreign" => {
            on("comp_count", Ok("comp_count = 0 OR type = 'dir' AND mdt_count IS NULL".into()))
        }
        _ => return None,
    })
}
