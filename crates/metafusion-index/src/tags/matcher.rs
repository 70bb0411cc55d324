//! Runs thousands of patterns at once.
//!
//! One automaton looks for a clue of each pattern, and only the patterns whose clue was seen are run.
//! It goes on from where a text parts from the one before, so of sorted paths it reads little but
//! the names.

use std::sync::OnceLock;

use aho_corasick::Anchored;
use aho_corasick::automaton::{Automaton, StateID};
use aho_corasick::nfa::contiguous::NFA;
use memchr::memmem::Finder;
use regex::bytes::{Regex, RegexSet, RegexSetBuilder};

use super::pattern::Pattern;

/// For all the patterns that have no clue.
const MAX_SET_BYTES: usize = 64 << 20;

pub struct Matcher {
    automaton: NFA,
    start: StateID,
    /// The pattern of each clue.
    owners: Vec<u32>,
    /// Most are never needed, so each is compiled at its first use.
    patterns: Vec<(Pattern, OnceLock<Check>)>,
    /// The patterns that have no clue, and their positions.
    others: Option<(RegexSet, Vec<u32>)>,
}

/// What decides a pattern whose clue was seen.
enum Check {
    Contains(Box<Finder<'static>>),
    EndsWith(Vec<u8>),
    Regex(Option<Regex>),
}

impl Check {
    fn new(pattern: &Pattern) -> Self {
        match pattern.plain_text() {
            Some((text, false)) => Self::Contains(Finder::new(text).into_owned().into()),
            Some((text, true)) => Self::EndsWith(text.into()),
            None => Self::Regex(pattern.compile().ok()),
        }
    }

    #[inline]
    fn passes(&self, text: &[u8]) -> bool {
        match self {
            Self::Contains(finder) => finder.find(text).is_some(),
            Self::EndsWith(end) => text.ends_with(end),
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
        let automaton = NFA::builder()
            .ascii_case_insensitive(true)
            .prefilter(false)
            .dense_depth(3)
            .build(clues);
        let automaton = automaton.map_err(|it| it.to_string())?;
        let set = RegexSetBuilder::new(others.iter().map(|&at| &patterns[at as usize].regex))
            .size_limit(MAX_SET_BYTES)
            .dfa_size_limit(MAX_SET_BYTES / 4)
            .build()
            .map_err(|cause| {
                format!("the patterns with no plain text in them are too large together: {cause}")
            })?;
        Ok(Self {
            start: automaton.start_state(Anchored::No).map_err(|it| it.to_string())?,
            automaton,
            owners,
            patterns: patterns.into_iter().map(|it| (it, OnceLock::new())).collect(),
            others: (!others.is_empty()).then_some((set, others)),
        })
    }

    /// Visits the row and the pattern of each match, in the order of the rows.
    pub fn visit<'a>(
        &self,
        texts: impl Iterator<Item = Option<&'a str>>,
        mut visit: impl FnMut(u32, u32),
    ) {
        // The state after each length of the last text, and where each pattern's clue first ended.
        let (mut states, mut seen) = (vec![self.start], Vec::<(usize, u32)>::new());
        let (mut last, mut is_seen) = (&[][..], vec![false; self.patterns.len()]);
        for (row, text) in (0..).zip(texts) {
            let Some(text) = text.map(str::as_bytes) else { continue };
            let shared = shared_len(std::mem::replace(&mut last, text), text);
            while let Some((_, pattern)) = seen.pop_if(|it| it.0 > shared) {
                is_seen[pattern as usize] = false;
            }
            states.truncate(shared + 1);
            let mut state = states[shared];
            for (end, &byte) in (shared + 1..).zip(&text[shared..]) {
                state = self.automaton.next_state(Anchored::No, state, byte);
                states.push(state);
                let count = if self.automaton.is_match(state) {
                    self.automaton.match_len(state)
                } else {
                    0
                };
                for clue in (0..count).map(|at| self.automaton.match_pattern(state, at)) {
                    let pattern = self.owners[clue.as_usize()];
                    if !std::mem::replace(&mut is_seen[pattern as usize], true) {
                        seen.push((end, pattern));
                    }
                }
            }
            for &(_, position) in &seen {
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
