//! Patterns for paths, which know which directories can hold a match.

use std::sync::Arc;

use globset::{GlobBuilder, GlobSet};

use crate::{Error, Result};

/// The paths that match any of some globs, and all below those.
///
/// `*`, `?` and `[a-z]` stay within one name, `**` spans any number of them, `{a,b}` is a choice,
/// and a backslash makes the next character plain.
#[derive(Clone, Debug)]
pub struct Globs(Arc<Sets>);

#[derive(Debug)]
struct Sets {
    matching: GlobSet,
    /// The directories on the way to a match, with a slash at the end.
    leading: GlobSet,
    prefixes: Vec<String>,
}

impl Globs {
    /// Each pattern starts with a slash, as paths do.
    pub fn new(patterns: &[impl AsRef<str>]) -> Result<Self> {
        let (mut matching, mut leading, mut prefixes) =
            (GlobSet::builder(), GlobSet::builder(), Vec::new());
        for given in patterns.iter().map(AsRef::as_ref) {
            if !given.starts_with('/') {
                return Err(Error::refused(
                    given,
                    "a pattern starts with /, which is the source's root",
                ));
            }
            let glob = |text: &str| {
                let glob =
                    GlobBuilder::new(text).literal_separator(true).empty_alternates(true).build();
                glob.map_err(|cause| Error::refused(given, cause.kind().to_string()))
            };
            let pattern = given.trim_end_matches('/');
            matching.add(glob(pattern)?).add(glob(&format!("{pattern}/**"))?);
            for (at, _) in pattern.match_indices('/') {
                // A slash within braces ends no name, so from there on anything may lead to a match.
                let Ok(directory) = glob(&pattern[..=at]) else {
                    let before =
                        pattern.find(['{', '[', '\\']).and_then(|at| pattern[..at].rfind('/'));
                    leading.add(glob(&format!("{}/**", &pattern[..before.unwrap_or(0)]))?);
                    break;
                };
                leading.add(directory);
            }
            let plain =
                pattern.split(['*', '?', '[', '{', '\\']).next().filter(|it| !it.is_empty());
            prefixes.push(plain.unwrap_or("/").into());
        }
        let build = |set: globset::GlobSetBuilder| {
            set.build().map_err(|cause| Error::refused("the patterns", cause.to_string()))
        };
        Ok(Self(Arc::new(Sets { matching: build(matching)?, leading: build(leading)?, prefixes })))
    }

    /// Whether a path, or a directory above it, matches.
    pub fn matches(&self, path: &str) -> bool {
        // The root is not among the things that it holds.
        self.0.matching.is_match(if path == "/" { "" } else { path })
    }

    /// Whether any path below a directory can match. Its path ends with a slash.
    pub fn reaches_into(&self, directory: &str) -> bool {
        self.0.leading.is_match(directory) || self.0.matching.is_match(directory)
    }

    /// Each path that matches starts with one of these.
    pub fn prefixes(&self) -> impl Iterator<Item = &str> {
        self.0.prefixes.iter().map(String::as_str)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_match_brings_all_below_it_and_only_its_way_is_entered() {
        for (pattern, matched, unmatched, passed_over) in [
            ("/data/month=07/*", "/data/month=07/d/h/f", "/data/month=07", "/data/month=08/"),
            ("/data/*/hour=03/", "/data/a/hour=03", "/data/a/b/hour=03", "/data/a/hour=04/"),
            ("/a/**/core", "/a/b/c/core/x", "/a/b/cores", "/b/"),
            ("/a/{b/c,d}/e", "/a/b/c/e", "/a/b/e", "/ab/"),
            (r"/a/\[1\]", "/a/[1]/new\nline", "/a/1", "/a/1/"),
        ] {
            let globs = Globs::new(&[pattern]).unwrap();
            assert!(
                globs.matches(matched) && !globs.matches(unmatched) && !globs.matches("/"),
                "{pattern}"
            );
            assert!(
                matched.match_indices('/').all(|(at, _)| globs.reaches_into(&matched[..=at])),
                "{pattern}"
            );
            assert!(!globs.reaches_into(passed_over), "{pattern}");
            assert!(globs.prefixes().all(|prefix| matched.starts_with(prefix)), "{pattern}");
        }
        let (root, children) = (Globs::new(&["/"]).unwrap(), Globs::new(&["/*"]).unwrap());
        assert!(
            root.matches("/")
                && root.matches("/a/b")
                && children.matches("/a/b")
                && !children.matches("/")
        );
        assert!(Globs::new(&["data/*"]).is_err() && Globs::new(&["/a["]).is_err());
    }
}
