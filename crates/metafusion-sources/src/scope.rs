use std::collections::BTreeSet;
use std::ops::Bound;

use crate::Globs;

/// The paths that a query can want, as text. The default is all.
#[derive(Clone, Debug, Default)]
pub struct Scope {
    texts: Option<Wanted>,
    globs: Option<Globs>,
    max_depth: Option<usize>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Wanted {
    exact: BTreeSet<String>,
    prefixes: BTreeSet<String>,
}

impl Scope {
    /// These paths, and those that start with these texts.
    pub fn new(exact: BTreeSet<String>, prefixes: BTreeSet<String>) -> Self {
        Self {
            texts: (!prefixes.contains("/")).then_some(Wanted { exact, prefixes }),
            ..Self::default()
        }
    }

    /// Those of its paths that also match `globs`.
    #[must_use]
    pub fn matching(self, globs: Option<Globs>) -> Self {
        Self { globs, ..self }
    }

    /// Those of its paths that have at most this many components.
    #[must_use]
    pub fn down_to(self, max_depth: Option<usize>) -> Self {
        Self { max_depth, ..self }
    }

    /// Whether every path is wanted.
    pub fn is_everything(&self) -> bool {
        self.texts.is_none() && self.globs.is_none() && self.max_depth.is_none()
    }

    /// Whether a path is wanted.
    pub fn includes(&self, path: &str) -> bool {
        self.has_text(path) && self.globs.as_ref().is_none_or(|globs| globs.matches(path))
    }

    fn has_text(&self, path: &str) -> bool {
        self.texts.as_ref().is_none_or(|it| {
            it.exact.contains(path) || it.prefixes.iter().any(|prefix| path.starts_with(prefix))
        })
    }

    /// Whether any path below a directory is wanted. Its path ends with a slash.
    pub fn reaches_into(&self, directory: &str) -> bool {
        let any_below = |texts: &BTreeSet<String>| {
            let mut later = texts.range::<str, _>((Bound::Included(directory), Bound::Unbounded));
            later.next().is_some_and(|text| text.starts_with(directory))
        };
        let has_text = self.has_text(directory)
            || self.texts.iter().any(|it| any_below(&it.exact) || any_below(&it.prefixes));
        let is_shallow = self.max_depth.is_none_or(|most| directory.matches('/').count() <= most);
        has_text
            && is_shallow
            && self.globs.as_ref().is_none_or(|globs| globs.reaches_into(directory))
    }

    /// The longest text that every wanted path starts with.
    pub fn common_prefix(&self) -> &str {
        let texts = self
            .texts
            .iter()
            .flat_map(|it| it.exact.iter().chain(&it.prefixes))
            .map(String::as_str);
        let common = texts.reduce(|a, b| {
            &a[..a
                .floor_char_boundary(a.bytes().zip(b.bytes()).take_while(|(a, b)| a == b).count())]
        });
        common.unwrap_or_default()
    }
}
