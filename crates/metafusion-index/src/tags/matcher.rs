//! Runs thousands of patterns at once.
//!
//! One automaton looks for a clue of each pattern, and only the patterns whose clue was seen are run.
//! It goes on from where a text parts from the one before, so of sorted paths it reads little but
//! the names.

use std::sync::OnceLock;

use aho_corasick::Anchored;
use aho_corasick::automaton::Automaton;
use aho_corasick::dfa::DFA;
use aho_corasick::nfa::contiguous::NFA;
use memchr::memmem::Finder;
use regex::bytes::{Regex, RegexSet, RegexSetBuilder};

use super::pattern::Pattern;

/// For all the patterns that have no clue.
const MAX_SET_BYTES: usize = 64 << 20;
/// A pattern that looks further back than this many slashes counts as looking anywhere.
const MAX_REACH: usize = 2;

/// A table of all moves is the quicker, but takes up to a kilobyte for each byte of the clues.
const MAX_TABULATED_BYTES: usize = 32 << 10;

enum Clues {
    Table(DFA),
    Compact(NFA),
}

pub struct Matcher {
    clues: Clues,
    /// The pattern of each clue.
    owners: Vec<u32>,
    /// The [reach](Pattern::reach) of each pattern that tests only the end of a text.
    reaches: Vec<Option<usize>>,
    /// Most are never needed, so each is compiled at its first use.
    patterns: Vec<(Pattern, OnceLock<Check>)>,
    /// The patterns that have no clue, and their positions.
    others: Option<(RegexSet, Vec<u32>)>,
}

/// What decides a pattern whose clue was seen.
enum Check {
    Contains(Box<Finder<'static>>),
    EndsWith(Vec<u8>),
    InName(Vec<[u8; 2]>),
    Regex(Option<Regex>),
}

impl Check {
    fn new(pattern: &Pattern) -> Self {
        match pattern.plain_text() {
            Some((text, false)) => Self::Contains(Finder::new(text).into_owned().into()),
            Some((text, true)) => Self::EndsWith(text.into()),
            None if let Some(choices) = pattern.text_in_name() => Self::InName(choices),
            None => Self::Regex(pattern.compile().ok()),
        }
    }

    #[inline]
    fn passes(&self, text: &[u8]) -> bool {
        match self {
            Self::Contains(finder) => finder.find(text).is_some(),
            Self::EndsWith(end) => text.ends_with(end),
            Self::InName(choices) => {
                let name = &text[memchr::memrchr(b'/', text).map_or(0, |at| at + 1)..];
                let fits = |(&byte, &[a, b]): (&u8, &[u8; 2])| byte == a || byte == b;
                name.windows(choices.len()).any(|part| part.iter().zip(choices).all(fits))
            }
            Self::Regex(regex) => regex.as_ref().is_some_and(|it| it.is_match(text)),
        }
    }
}

impl Matcher {
    pub fn new(patterns: Vec<Pattern>) -> Result<Self, String> {
        let (mut clues, mut owners, mut others) = (Vec::new(), Vec::new(), Vec::new());
        for (position, pattern) in (0..).zip(&patterns) {
            match pattern.clues() {
                Some(own) => clues.extend(own),
                None => others.push(position),
            }
            owners.resize(clues.len(), position);
        }
        let tree = aho_corasick::nfa::noncontiguous::Builder::new()
            .ascii_case_insensitive(true)
            .prefilter(false)
            .build(&clues);
        let automaton = tree.and_then(|tree| match clues.iter().map(|it| it.len()).sum() {
            ..=MAX_TABULATED_BYTES => {
                DFA::builder().build_from_noncontiguous(&tree).map(Clues::Table)
            }
            _ => NFA::builder().dense_depth(3).build_from_noncontiguous(&tree).map(Clues::Compact),
        });
        let clues = automaton.map_err(|it| it.to_string())?;
        let set = RegexSetBuilder::new(others.iter().map(|&at| &patterns[at as usize].regex))
            .size_limit(MAX_SET_BYTES)
            .dfa_size_limit(MAX_SET_BYTES / 4)
            .build()
            .map_err(|cause| {
                format!("the patterns with no plain text in them are too large together: {cause}")
            })?;
        Ok(Self {
            clues,
            owners,
            reaches: patterns.iter().map(|it| it.reach().filter(|&it| it <= MAX_REACH)).collect(),
            patterns: patterns.into_iter().map(|it| (it, OnceLock::new())).collect(),
            others: (!others.is_empty()).then_some((set, others)),
        })
    }

    /// Visits the row and the pattern of each match, in the order of the rows.
    pub fn visit<'a>(
        &self,
        texts: impl Iterator<Item = Option<&'a str>>,
        visit: impl FnMut(u32, u32),
    ) {
        match &self.clues {
            Clues::Table(automaton) => self.visit_with(automaton, texts, visit),
            Clues::Compact(automaton) => self.visit_with(automaton, texts, visit),
        }
    }

    fn visit_with<'a>(
        &self,
        automaton: &impl Automaton,
        texts: impl Iterator<Item = Option<&'a str>>,
        mut visit: impl FnMut(u32, u32),
    ) {
        let start = automaton.start_state(Anchored::No).expect("it was built for that");
        // The state after each length of the last text, and where each pattern's clue first ended.
        let (mut states, mut seen) = (vec![start], Vec::<(usize, u32)>::new());
        let (mut last, mut is_seen) = (&[][..], vec![false; self.patterns.len()]);
        // For the patterns with a reach, where every clue ended, and the last row that each was run on.
        let (mut near_end, mut tried) = (Vec::<(usize, u32)>::new(), vec![None; is_seen.len()]);
        for (row, text) in (0..).zip(texts) {
            let Some(text) = text.map(str::as_bytes) else { continue };
            let shared = shared_len(std::mem::replace(&mut last, text), text);
            while let Some((_, pattern)) = seen.pop_if(|it| it.0 > shared) {
                is_seen[pattern as usize] = false;
            }
            while near_end.pop_if(|it| it.0 > shared).is_some() {}
            states.truncate(shared + 1);
            let mut state = states[shared];
            for (end, &byte) in (shared + 1..).zip(&text[shared..]) {
                state = automaton.next_state(Anchored::No, state, byte);
                states.push(state);
                let count = if automaton.is_match(state) { automaton.match_len(state) } else { 0 };
                for clue in (0..count).map(|at| automaton.match_pattern(state, at)) {
                    let pattern = self.owners[clue.as_usize()];
                    if self.reaches[pattern as usize].is_some() {
                        near_end.push((end, pattern));
                    } else if !std::mem::replace(&mut is_seen[pattern as usize], true) {
                        seen.push((end, pattern));
                    }
                }
            }
            let (mut slashes, mut counted) = (0, text.len());
            let within_reach = near_end.iter().rev().map_while(|&(end, position)| {
                let between = &text[end..std::mem::replace(&mut counted, end)];
                slashes += between.iter().filter(|&&byte| byte == b'/').count();
                let is_due = self.reaches[position as usize] >= Some(slashes)
                    && tried[position as usize].replace(row) != Some(row);
                (slashes <= MAX_REACH).then_some(is_due.then_some(position))
            });
            for position in seen.iter().map(|it| it.1).chain(within_reach.flatten()) {
                let (pattern, check) = &self.patterns[position as usize];
                if check.get_or_init(|| Check::new(pattern)).passes(text) {
                    visit(row, position);
                }
            }
            if let Some((set, positions)) = self.others.as_ref().filter(|it| it.0.is_match(text)) {
                set.matches(text).iter().for_each(|at| visit(row, positions[at]));
            }
        }
    }
}

#[inline]
fn shared_len(a: &[u8], b: &[u8]) -> usize {
    let words =
        a.as_chunks::<8>().0.iter().zip(b.as_chunks::<8>().0).take_while(|(a, b)| a == b).count();
    8 * words + a[8 * words..].iter().zip(&b[8 * words..]).take_while(|(a, b)| a == b).count()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_agrees_with_each_regex_alone() {
        let mut rng = fastrand::Rng::with_seed(3);
        let mut join = |pieces: &[&'static str], most| -> String {
            (0..rng.usize(1..most)).map(|_| rng.choice(pieces).copied().unwrap()).collect()
        };
        let pieces = ["ab", "ba", "/", "[^/]*", ".", ".*", "(/a)?", "(ab|/b/)", "[ab/]{2}"];
        let mut regexes: Vec<_> =
            (0..200).map(|_| join(&pieces, 5) + &join(&["$", ""], 2)).collect();
        let in_name = |_| format!("(?s-u){}[^/]*$", join(&["ab", "b", "(?i:Ba)", "/"], 4));
        regexes.extend((0..40).map(in_name));
        let mut texts: Vec<_> = (0..500).map(|_| join(&["/", "ab", "a", "b", "/ab"], 9)).collect();
        texts.sort();
        let texts = || texts.iter().map(|it| Some(it.as_str()));
        let expected = (0..).zip(&regexes).flat_map(|(pattern, regex)| {
            let regex = Regex::new(regex).unwrap();
            let rows =
                (0..).zip(texts()).filter(move |it| regex.is_match(it.1.unwrap().as_bytes()));
            rows.map(move |it| (pattern, it.0))
        });
        let expected = Vec::from_iter(expected);
        // The padding matches nothing, and makes the clues too many for a table.
        for padding in [0, 2500] {
            let all = regexes.iter().cloned().chain((0..padding).map(|it| format!("{it:016}")));
            let patterns: Vec<_> = all.map(|it| Pattern::regex(&it, false).unwrap()).collect();
            assert!(patterns.iter().filter_map(Pattern::text_in_name).count() > 10);
            let (matcher, mut found) = (Matcher::new(patterns).unwrap(), Vec::new());
            assert_eq!(matches!(matcher.clues, Clues::Table(_)), padding == 0);
            matcher.visit(texts(), |row, pattern| found.push((pattern, row)));
            found.sort_unstable();
            assert!(found == expected);
        }
    }
}
