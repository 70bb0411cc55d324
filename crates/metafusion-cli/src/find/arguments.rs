//! The small languages of tests' arguments: amounts, permissions and patterns.

use std::str::FromStr;

/// More than, less than or exactly some units, of which a part counts as a whole.
pub struct Amount {
    sign: char,
    count: u128,
    unit: u128,
}

impl Amount {
    pub fn signed(text: &str) -> (char, &str) {
        text.strip_prefix('+')
            .map(|it| ('+', it))
            .or(text.strip_prefix('-').map(|it| ('-', it)))
            .unwrap_or(('=', text))
    }

    pub fn count(text: &str) -> Result<Self, &'static str> {
        let (sign, number) = Self::signed(text);
        let count =
            number.parse::<u64>().map_err(|_| "expected a number, which + or - may come before")?;
        Ok(Self { sign, count: count.into(), unit: 1 })
    }

    pub fn size(text: &str, default_unit: u128) -> Result<Self, &'static str> {
        const EXPECTED: &str = "expected a size such as +10G, with c, w, b, k, M, G, T or P";
        let number = text.trim_end_matches(|it: char| it.is_ascii_alphabetic());
        let unit = match &text[number.len()..] {
            "" => default_unit,
            "c" => 1,
            "w" => 2,
            "b" => 512,
            letter => {
                1024 << (10
                    * ["k", "m", "g", "t", "p"]
                        .iter()
                        .position(|it| it.eq_ignore_ascii_case(letter))
                        .ok_or(EXPECTED)?)
            }
        };
        Self::count(number)
            .ok()
            .map(|it| Self { unit, ..it })
            .filter(|it| it.count * unit <= i64::MAX as u128)
            .ok_or(EXPECTED)
    }

    pub fn sql(&self, value: &str) -> String {
        let (most, below) = (self.count * self.unit, (self.count as i128 - 1) * self.unit as i128);
        match self.sign {
            '+' => format!("{value} > {most}"),
            '-' => format!("{value} <= {below}"),
            _ if self.unit == 1 => format!("{value} = {most}"),
            _ => format!("({value} > {below} AND {value} <= {most})"),
        }
    }
}

/// The SQL of `-perm`.
pub fn permissions(text: &str) -> Result<String, &'static str> {
    let mode = text.strip_prefix(['-', '/']).unwrap_or(text);
    let octal =
        u32::from_str_radix(mode, 8).ok().filter(|&it| it <= 0o7777 && !mode.starts_with('+'));
    let bits = octal.or_else(|| mode.split(',').try_fold(0, apply_clause));
    let bits = bits.ok_or("expected a mode such as 644, -g+w or /u=s,o=w")?;
    Ok(match text.chars().next() {
        Some('/') if bits != 0 => format!("(mode & {bits}) <> 0"),
        Some('/' | '-') => format!("(mode & {bits}) = {bits}"),
        _ => format!("(mode & {}) = {bits}", 0o7777),
    })
}

/// A clause of `chmod`, such as `ug+rw-x`.
fn apply_clause(mut mode: u32, clause: &str) -> Option<u32> {
    let (who, mut rest) = clause.split_at(clause.find(['+', '-', '='])?);
    let bits = |letters: &str, known: &[(char, u32)]| {
        letters
            .chars()
            .try_fold(0, |all, letter| Some(all | known.iter().find(|it| it.0 == letter)?.1))
    };
    let who = bits(
        if who.is_empty() { "a" } else { who },
        &[('u', 0o4700), ('g', 0o2070), ('o', 0o1007), ('a', 0o7777)],
    )?;
    while let Some((operator, after)) = rest.split_at_checked(1) {
        let letters;
        (letters, rest) = after.split_at(after.find(['+', '-', '=']).unwrap_or(after.len()));
        let change = who
            & bits(
                letters,
                &[('r', 0o444), ('w', 0o222), ('x', 0o111), ('s', 0o6000), ('t', 0o1000)],
            )?;
        mode = match operator {
            "+" => mode | change,
            "-" => mode & !change,
            _ => mode & !who | change,
        };
    }
    Some(mode)
}

/// A shell pattern as a `LIKE`, which tags and indexes can answer, and whether that is the same test.
/// If not, it lets more through.
pub fn like(pattern: &[u8]) -> Option<(String, bool)> {
    let pattern = str::from_utf8(pattern).ok().filter(|it| !it.contains(['?', '[', '\\']))?;
    // Such a piece could match the end of a `\xNN` in a name's text.
    let is_safe = |piece: &str| {
        let after_x = piece.strip_prefix('x').unwrap_or(piece);
        let digits = after_x
            .bytes()
            .take(2)
            .take_while(|it| matches!(it, b'0'..=b'9' | b'A'..=b'F'))
            .count();
        if piece.starts_with('x') { digits < after_x.len().min(2) } else { digits == 0 }
    };
    let like = pattern.replace('%', r"\%").replace('_', r"\_").replace('*', "%");
    Some((like, pattern.split('*').skip(1).all(is_safe)))
}

/// A syntax of regular expressions.
#[derive(Clone, Copy, PartialEq)]
pub enum Dialect {
    Emacs,
    Basic,
    Extended,
}

impl FromStr for Dialect {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        match name {
            "findutils-default" | "emacs" => Ok(Self::Emacs),
            "posix-basic" | "grep" | "ed" | "sed" => Ok(Self::Basic),
            "posix-extended" | "posix-egrep" | "egrep" => Ok(Self::Extended),
            _ => Err("expected emacs, posix-basic or posix-extended"),
        }
    }
}

impl Dialect {
    /// A regular expression of this dialect in Rust's, to match a whole path.
    pub fn translate(self, regex: &str) -> Result<String, String> {
        // These are plain unless a backslash comes before them.
        let reversed = ["()|", "()|{}+?", ""][self as usize];
        let operators = if self == Self::Emacs { "()|+?*.^$" } else { "()|{}+?*.^$" };
        let (mut rest, mut out) = (regex.chars(), String::new());
        while let Some(first) = rest.next() {
            let (character, is_escaped) = if first == '\\' {
                (rest.next().ok_or("it ends in a backslash")?, true)
            } else {
                (first, false)
            };
            match character {
                '1'..='9' if is_escaped => return Err("back-references are not supported".into()),
                'w' | 'W' | 'b' | 'B' | '<' | '>' | 's' | 'S' if is_escaped => {
                    out.extend(['\\', character])
                }
                '[' if !is_escaped => {
                    out += &self.bracket(&mut rest).ok_or("a [ is never closed")?
                }
                // With nothing to repeat, it is plain.
                '*' if out.is_empty() => out += r"\*",
                _ if operators.contains(character)
                    && is_escaped == reversed.contains(character) =>
                {
                    out.push(character)
                }
                _ => out += &regex::escape(&character.to_string()),
            }
        }
        let whole = format!("(?s)^(?:{out})$");
        let last_line = |cause: regex::Error| {
            cause.to_string().lines().last().unwrap_or_default().replace("error: ", "")
        };
        regex::Regex::new(&out).and(regex::Regex::new(&whole)).map(|_| whole).map_err(last_line)
    }

    /// Within brackets, a backslash is plain.
    fn bracket(self, rest: &mut std::str::Chars) -> Option<String> {
        let mut class = String::from("[");
        loop {
            match rest.next()? {
                ']' if !["[", "[^"].contains(&&*class) => return Some(class + "]"),
                '[' if self != Self::Emacs && rest.as_str().starts_with(':') => {
                    class.extend(
                        ['['].into_iter().chain(rest.take_while(|&it| it != ']')).chain([']']),
                    );
                }
                special @ ('[' | ']' | '\\' | '&' | '~') => class.extend(['\\', special]),
                other => class.push(other),
            }
        }
    }
}
