//! The `files` schema that every source of metafusion gives, and the builders of its columns.
//!
//! There is one row for each name that a client can list. What a source cannot know is NULL.
//! Integers are signed and times are UTC microseconds, so that every engine opens the result.

#![forbid(unsafe_code)]

mod files;
pub mod text;
mod text_column;

pub use files::{FileColumn, FileKind, SizeSource, UTC, time_type};
pub use text_column::{TextColumn, short_texts, words};
