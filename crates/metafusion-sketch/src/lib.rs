//! Four quantile sketches behind one trait, and a stored form that says what it holds.
//!
//! A [`Spec`] names the [`Kind`] of sketch and the [`Domain`] of the values. A [`Summary`] keeps up
//! to [`RAW_LIMIT`] values as they are, and only then starts a [`Sketch`]. So a million small
//! groups cost little, and their answers are exact.
//!
//! ```
//! use metafusion_sketch::{Domain, Kind, Spec, Summary};
//!
//! let spec = Spec::new(Kind::Dd, None, Domain::Signed)?;
//! let mut sizes = Summary::default();
//! sizes.add(&spec, &Vec::from_iter(1..=100_000));
//! let mut median = Vec::new();
//! sizes.quantiles(&spec, &[0.5], &mut median);
//! assert!(median[0].abs_diff(50_000) <= 500);
//! # Ok::<(), metafusion_sketch::Error>(())
//! ```
//!
//! The quantile `q` of `n` values is the one at position `floor(q * (n - 1))`, counted from 0.

#![forbid(unsafe_code)]

mod domain;
mod error;
mod groups;
mod sketch;
mod spec;
mod stored;
mod summary;

pub use self::domain::{Domain, TimeUnit, float_ordinal};
pub use self::error::{Error, Result};
pub use self::groups::Groups;
pub use self::sketch::Sketch;
pub use self::spec::{Kind, Spec};
pub use self::stored::{load, store};
pub use self::summary::{RAW_LIMIT, Summary, check_quantile, position};
