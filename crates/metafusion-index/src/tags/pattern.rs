//! Every kind of pattern as a regular expression, so that two can be found to be the same test.

use std::collections::BTreeSet;

use globset::GlobBuilder;
use regex::bytes::{Regex, RegexBuilder};
use regex_automata::nfa::thompson;
use regex_syntax::hir::literal::Extractor;
use regex_syntax::hir::{Class, Hir, HirKind, Look};

const MAX_PATTERN_BYTES: usize = 8192;
pub const MAX_COMPILED_BYTES: usize = 2 << 20;
/// A longer clue is hardly rarer, and makes the automaton larger.
const MAX_CLUE_BYTES: usize = 16;
/// A text up to this long may be compared at every place in a name.
const MAX_COMPARED_BYTES: usize = 64;

#[derive(Clone, Debug)]
pub struct Pattern {
    pub regex: String,
    parsed: Hir,
}

impl Pattern {
    pub fn regex(regex: &str, ignores_case: bool) -> Result<Self, String> {
        if regex.len() > MAX_PATTERN_BYTES {
            return Err(format!("the pattern is over {MAX_PATTERN_BYTES} bytes"));
        }
        let regex = if ignores_case { format!("(?i){regex}") } else { regex.into() };
        let parsed = regex_syntax::ParserBuilder::new().utf8(false).build().parse(&regex);
        // The last line has the cause, after a drawing of where it is.
        let cause = |cause: regex_syntax::Error| {
            cause.to_string().lines().last().unwrap_or_default().replace("error: ", "")
        };
        Ok(Self { parsed: parsed.map_err(|it| format!("bad regex: {}", cause(it)))?, regex })
    }

    pub fn contains(text: &str, ignores_case: bool) -> Result<Self, String> {
        Self::regex(&regex::escape(text), ignores_case)
    }

    /// As in `.gitignore`, a glob that does not start with a slash matches at any depth.
    pub fn glob(glob: &str, ignores_case: bool, is_for_paths: bool) -> Result<Self, String> {
        const ANY_DIRECTORY: &str = "^(?:/?|.*/)";
        if glob.len() > 1 && glob.ends_with('/') {
            return Err(format!("no path ends in a slash; for all that is below, write {glob}**"));
        }
        if glob.starts_with('!') {
            return Err(
                "a glob cannot be negated; use where, or write \\! for the character".into()
            );
        }
        // Any other glob means the same on bytes, which is quicker.
        let is_by_character = !glob.is_ascii() || glob.contains(['?', '[']);
        let glob = if glob.starts_with('/') || glob.starts_with("**/") {
            glob.into()
        } else {
            format!("**/{glob}")
        };
        let glob = GlobBuilder::new(&glob).literal_separator(true).empty_alternates(true).build();
        let glob = glob.map_err(|cause| format!("bad glob: {}", cause.kind()))?;
        // What matches anything is cut from both ends, as it is from a LIKE.
        let regex = glob.regex().trim_start_matches("(?-u)");
        let regex = regex.strip_suffix("/.*$").map_or(regex.into(), |rest| format!("{rest}/"));
        let regex = match regex.strip_prefix(ANY_DIRECTORY) {
            Some(rest) if let Some(rest) = rest.strip_prefix("[^/]*") => rest.into(),
            Some(rest) if is_for_paths && !rest.starts_with(['[', '(', '/', '.', '$']) => {
                format!("/{rest}")
            }
            _ => regex,
        };
        let regex = if is_by_character {
            format!("(?s){}", with_characters(&regex))
        } else {
            format!("(?s-u){regex}")
        };
        Self::regex(&regex, ignores_case)
    }

    /// SQL's `LIKE`, with a backslash to escape.
    pub fn like(like: &str, ignores_case: bool) -> Option<Self> {
        let (mut parts, mut characters) = (Vec::new(), like.chars());
        while let Some(character) = characters.next() {
            parts.push(match character {
                '%' => ".*".into(),
                '_' => ".".into(),
                '\\' => {
                    regex::escape(&characters.next().filter(|it| "%_\\".contains(*it))?.to_string())
                }
                plain => regex::escape(&plain.to_string()),
            });
        }
        let first = parts.iter().position(|it| it != ".*")?;
        let last = parts.iter().rposition(|it| it != ".*")?;
        let (start, end) =
            (if first == 0 { "^" } else { "" }, if last + 1 == parts.len() { "$" } else { "" });
        Self::regex(&format!("(?s){start}{}{end}", parts[first..=last].concat()), ignores_case).ok()
    }

    /// The text that it looks for, if it is no more than that, and whether it must come last.
    pub fn plain_text(&self) -> Option<(&[u8], bool)> {
        match self.parsed.kind() {
            HirKind::Literal(text) => Some((&text.0, false)),
            HirKind::Concat(parts) => match &parts[..] {
                [text, end]
                    if let HirKind::Literal(text) = text.kind()
                        && *end == Hir::look(Look::End) =>
                {
                    Some((&text.0, true))
                }
                _ => None,
            },
            _ => None,
        }
    }

    /// If it looks for a short text after the last slash, as the glob `*core*` does: that text, in
    /// both cases.
    pub fn text_in_name(&self) -> Option<Vec<[u8; 2]>> {
        let HirKind::Concat(parts) = self.parsed.kind() else { return None };
        let (text, rest) = parts.split_last_chunk::<2>()?;
        if Hir::concat(rest.into()) != Self::regex("(?s-u)[^/]*$", false).ok()?.parsed {
            return None;
        }
        let mut choices = Vec::new();
        for part in text {
            match part.kind() {
                HirKind::Literal(text) => choices.extend(text.0.iter().map(|&byte| [byte; 2])),
                HirKind::Class(Class::Bytes(class)) => {
                    let bytes = class.iter().flat_map(|range| range.start()..=range.end());
                    choices.push(Vec::from_iter(bytes).try_into().ok()?);
                }
                _ => return None,
            }
        }
        let is_short = (1..=MAX_COMPARED_BYTES).contains(&choices.len());
        (is_short && !choices.as_flattened().contains(&b'/')).then_some(choices)
    }

    pub fn compile(&self) -> Result<Regex, String> {
        RegexBuilder::new(&self.regex)
            .size_limit(MAX_COMPILED_BYTES)
            .build()
            .map_err(|it| it.to_string())
    }

    /// About the memory that it takes to run. It fails for a pattern that is too large.
    pub fn compiled_bytes(&self) -> Result<usize, String> {
        self.compile()?;
        let config = thompson::Config::new().utf8(false);
        let forward = thompson::Compiler::new().configure(config).build_from_hir(&self.parsed);
        // There is a reverse automaton too, which is larger.
        Ok(3 * forward.map_err(|it| it.to_string())?.memory_usage())
    }

    /// The same for two sets of patterns only if the same texts match one of each set.
    pub fn fingerprint<'a>(column: &str, patterns: impl IntoIterator<Item = &'a Self>) -> String {
        let alternatives = patterns.into_iter().flat_map(|it| match it.parsed.kind() {
            HirKind::Alternation(alternatives) => alternatives,
            _ => std::slice::from_ref(&it.parsed),
        });
        let alternatives: BTreeSet<_> = alternatives.map(Hir::to_string).collect();
        blake3::hash(format!("{column:?}{alternatives:?}").as_bytes()).to_hex()[..32].into()
    }

    /// Texts in lower case, of which each match holds one. `None` if there are no useful ones.
    pub fn clues(&self) -> Option<Vec<Vec<u8>>> {
        clues(&self.parsed).filter(|clues| shortest(clues) >= 2)
    }

    /// How many slashes can follow the start of a match, if it must reach the end of the text.
    pub fn reach(&self) -> Option<usize> {
        let is_anchored = self.parsed.properties().look_set_suffix().contains(Look::End);
        most_slashes(&self.parsed).filter(|_| is_anchored)
    }
}

/// How many slashes a match can hold, if there is a limit.
fn most_slashes(pattern: &Hir) -> Option<usize> {
    match pattern.kind() {
        HirKind::Empty | HirKind::Look(_) => Some(0),
        HirKind::Literal(text) => Some(text.0.iter().filter(|&&it| it == b'/').count()),
        HirKind::Class(Class::Bytes(class)) => {
            Some(class.iter().any(|it| (it.start()..=it.end()).contains(&b'/')).into())
        }
        HirKind::Class(Class::Unicode(class)) => {
            Some(class.iter().any(|it| (it.start()..=it.end()).contains(&'/')).into())
        }
        HirKind::Repetition(repeat) => match most_slashes(&repeat.sub)? {
            0 => Some(0),
            each => each.checked_mul(repeat.max? as usize),
        },
        HirKind::Capture(group) => most_slashes(&group.sub),
        HirKind::Concat(parts) => {
            parts.iter().try_fold(0_usize, |sum, it| sum.checked_add(most_slashes(it)?))
        }
        HirKind::Alternation(parts) => {
            parts.iter().try_fold(0, |most, it| Some(most.max(most_slashes(it)?)))
        }
    }
}

/// globset writes each byte past ASCII as `\xNN`.
fn with_characters(regex: &str) -> String {
    let (mut bytes, mut rest) = (Vec::new(), regex.as_bytes());
    while let Some(escape) = rest.split_off(..if rest.starts_with(b"\\") { 2 } else { 1 }) {
        let hex = |digits: &[u8]| u8::from_str_radix(str::from_utf8(digits).ok()?, 16).ok();
        match (escape == br"\x").then(|| hex(rest.split_off(..2)?)).flatten() {
            Some(byte) => bytes.push(byte),
            None => bytes.extend(escape),
        }
    }
    String::from_utf8_lossy(&bytes).into()
}

fn shortest(clues: &[Vec<u8>]) -> usize {
    clues.iter().map(Vec::len).min().unwrap_or(0)
}

fn clues(pattern: &Hir) -> Option<Vec<Vec<u8>>> {
    let starts = |pattern: &Hir| {
        let starts = Extractor::new()
            .limit_literal_len(MAX_CLUE_BYTES)
            .limit_total(256)
            .limit_class(4)
            .extract(pattern);
        let lower: BTreeSet<_> =
            starts.literals()?.iter().map(|it| it.as_bytes().to_ascii_lowercase()).collect();
        Some(Vec::from_iter(lower))
    };
    let inner = match pattern.kind() {
        HirKind::Literal(text) => {
            // The end of a long literal tells paths apart better than its start.
            return Some(vec![
                text.0[text.0.len().saturating_sub(MAX_CLUE_BYTES)..].to_ascii_lowercase(),
            ]);
        }
        HirKind::Capture(group) => clues(&group.sub),
        HirKind::Repetition(repeat) if repeat.min > 0 => clues(&repeat.sub),
        HirKind::Alternation(parts) => {
            Some(parts.iter().map(clues).collect::<Option<Vec<_>>>()?.concat())
        }
        HirKind::Concat(parts) => {
            let from = |at: usize| {
                starts(&Hir::concat(parts[at..].iter().take(MAX_CLUE_BYTES).cloned().collect()))
            };
            let all = (0..parts.len().min(64)).flat_map(|at| [clues(&parts[at]), from(at)]);
            all.flatten().max_by_key(|it| (shortest(it), usize::MAX - it.len()))
        }
        _ => None,
    };
    inner.or_else(|| starts(pattern))
}
