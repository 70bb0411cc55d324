use std::collections::BTreeSet;
use std::ops::Bound;

/// The paths that a query can want, as text. The default is all.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Scope(Option<Wanted>);

#[derive(Clone, Debug, PartialEq, Eq)]
struct Wanted {
    exact: BTreeSet<String>,
    prefixes: BTreeSet<String>,
}

impl Scope {
    /// These paths, and those that start with these texts.
    pub fn new(exact: BTreeSet<String>, prefixes: BTreeSet<String>) -> Self {
        Self((!prefixes.contains("/")).then_some(Wanted { exact, prefixes }))
    }

    /// Whether every path is wanted.
    pub fn is_everything(&self) -> bool {
        self.0.is_none()
    }

    /// Whether a path is wanted.
    pub fn includes(&self, path: &str) -> bool {
        self.0.as_ref().is_none_or(|it| {
            it.exact.contains(path) || it.prefixes.iter().any(|prefix| path.starts_with(prefix))
        })
    }

    /// Whether any path below a directory is wanted. Its path ends with a slash.
    pub fn reaches_into(&self, directory: &str) -> bool {
        let any_below = |texts: &BTreeSet<String>| {
            let mut later = texts.range::<str, _>((Bound::Included(directory), Bound::Unbounded));
            later.next().is_some_and(|text| text.starts_with(directory))
        };
        self.includes(directory)
            || self.0.iter().any(|it| any_below(&it.exact) || any_below(&it.prefixes))
    }

    /// The longest text that every wanted path starts with.
    pub fn common_prefix(&self) -> &str {
        let texts =
            self.0.iter().flat_map(|it| it.exact.iter().chain(&it.prefixes)).map(String::as_str);
        let common = texts.reduce(|a, b| {
            &a[..a
                .floor_char_boundary(a.bytes().zip(b.bytes()).take_while(|(a, b)| a == b).count())]
        });
        common.unwrap_or_default()
    }
}
