//! The grammar of an expression: operators, brackets, and the words between them.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use crate::{Error, Result};

const MAX_WORDS: usize = 10_000;
const MAX_NESTING: usize = 20;
/// The tests, actions and options that take no argument.
const BARE: &str = "a and o or not true false empty nouser nogroup print print0 ls prune daystart foreign \
    lazy noleaf warn nowarn delete quit depth xdev mount follow readable writable executable";
const FORBIDDEN: &str = "delete exec execdir ok okdir fprint fprint0 fprintf fls";

/// A test, an action or an option.
pub struct Primary {
    /// Among the words of the expression, from 1.
    position: usize,
    word: String,
    pub argument: Vec<u8>,
}

impl Primary {
    /// `lfs find` has two dashes where GNU find has one.
    pub fn name(&self) -> &str {
        self.word.trim_start_matches('-')
    }

    pub fn fault(&self, problem: impl std::fmt::Display) -> Error {
        Error::Usage(format!("word {} of the expression, {}: {problem}", self.position, self.word))
    }
}

pub enum Syntax {
    Primary(Primary),
    Not(Box<Self>),
    And(Vec<Self>),
    Or(Vec<Self>),
    /// All are evaluated, and the last gives the value.
    List(Vec<Self>),
}

pub fn is_operator_or_test(word: &OsStr) -> bool {
    matches!(word.as_bytes(), [b'-', _, ..] | b"(" | b")" | b"!" | b",")
}

pub fn argument_count(word: &OsStr) -> usize {
    let word = word.to_string_lossy();
    usize::from(
        word.starts_with('-') && !BARE.split(' ').any(|it| it == word.trim_start_matches('-')),
    )
}

pub fn parse(words: &[OsString]) -> Result<Syntax> {
    let mut parser = Parser { words, next: 0 };
    if words.len() > MAX_WORDS {
        return Err(Error::Usage(format!("an expression has at most {MAX_WORDS} words")));
    }
    let syntax = if words.is_empty() { Syntax::And(Vec::new()) } else { parser.list(0)? };
    if parser.next < words.len() {
        Err(parser.here().fault("no ( comes before it"))
    } else {
        Ok(syntax)
    }
}

struct Parser<'a> {
    words: &'a [OsString],
    next: usize,
}

impl Parser<'_> {
    /// The next word, or else the last.
    fn here(&self) -> Primary {
        let at = self.next.min(self.words.len() - 1);
        Primary {
            position: at + 1,
            word: self.words[at].to_string_lossy().into(),
            argument: Vec::new(),
        }
    }

    fn is_at(&self, choices: &[&str]) -> bool {
        self.words.get(self.next).is_some_and(|word| choices.iter().any(|it| word == it))
    }

    fn take(&mut self, choices: &[&str]) -> bool {
        let is_there = self.is_at(choices);
        self.next += usize::from(is_there);
        is_there
    }

    fn list(&mut self, nesting: usize) -> Result<Syntax> {
        let mut items = vec![self.or(nesting)?];
        while self.take(&[","]) {
            items.push(self.or(nesting)?);
        }
        Ok(Syntax::List(items))
    }

    fn or(&mut self, nesting: usize) -> Result<Syntax> {
        let mut items = vec![self.and(nesting)?];
        while self.take(&["-o", "-or"]) {
            items.push(self.and(nesting)?);
        }
        Ok(Syntax::Or(items))
    }

    fn and(&mut self, nesting: usize) -> Result<Syntax> {
        let mut items = vec![self.unary(nesting)?];
        while self.take(&["-a", "-and"])
            || self.next < self.words.len() && !self.is_at(&["-o", "-or", ",", ")"])
        {
            items.push(self.unary(nesting)?);
        }
        Ok(Syntax::And(items))
    }

    fn unary(&mut self, nesting: usize) -> Result<Syntax> {
        let mut primary = self.here();
        let Some(word) = self.words.get(self.next) else {
            return Err(primary.fault("a test must follow it"));
        };
        if nesting == MAX_NESTING {
            return Err(
                primary.fault(format!("it is within over {MAX_NESTING} brackets and negations"))
            );
        }
        if self.take(&["!", "-not"]) {
            return Ok(Syntax::Not(self.unary(nesting + 1)?.into()));
        }
        if self.take(&["("]) {
            let inner = self.list(nesting + 1)?;
            return if self.take(&[")"]) {
                Ok(inner)
            } else {
                Err(primary.fault("no ) closes it"))
            };
        }
        if self.is_at(&[")", ",", "-o", "-or", "-a", "-and"]) {
            return Err(primary.fault("a test must come before it"));
        }
        if !is_operator_or_test(word) {
            return Err(primary.fault("expected a test; if the shell expanded a pattern, quote it"));
        }
        if FORBIDDEN.split(' ').any(|it| it == primary.name()) {
            return Err(primary.fault(
                "metafusion never deletes, runs or writes anything; use -print0 and xargs -0",
            ));
        }
        self.next += 1 + argument_count(word);
        if argument_count(word) > 0 {
            let argument = self.words.get(self.next - 1);
            primary.argument = argument
                .ok_or_else(|| primary.fault("it is unknown, or needs an argument; metafusion's own options start with --"))?
                .as_bytes()
                .into();
        }
        Ok(Syntax::Primary(primary))
    }
}
