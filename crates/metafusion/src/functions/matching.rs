//! Patterns on the true bytes of a name, and not on its text.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::BooleanArray;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{ScalarValue, exec_datafusion_err};
use datafusion::logical_expr::{ColumnarValue, ScalarUDF};
use metafusion_schema::text::unescape;
use parking_lot::Mutex;
use regex::bytes::{Regex, RegexBuilder};

use super::{constant, function, texts};

const MAX_CACHED: usize = 256;
/// The classes that a UTF-8 locale extends past ASCII.
const WIDE_CLASSES: [(&str, &str); 8] = [
    ("[:upper:]", r"\p{Uppercase}"),
    ("[:lower:]", r"\p{Lowercase}"),
    ("[:alpha:]", r"[\p{Alphabetic}\d--0-9]"),
    ("[:alnum:]", r"\p{Alphabetic}\d"),
    ("[:cntrl:]", r"\p{Cc}\p{Zl}\p{Zp}"),
    ("[:print:]", r"[^\p{Cc}\p{Zl}\p{Zp}\p{Cn}]"),
    ("[:graph:]", r"[^\p{Cc}\s\p{Cn}]"),
    ("[:punct:]", r"[^\p{Cc}\s\p{Cn}\p{Alphabetic}\d]"),
];

/// Threads that share a regex wait for its scratch space, so each batch has a clone.
trait Test: Clone + Send + Sync + 'static {
    fn passes(&self, name: &[u8]) -> bool;
}

impl Test for Regex {
    fn passes(&self, name: &[u8]) -> bool {
        self.is_match(name)
    }
}

impl Test for Fnmatch {
    fn passes(&self, name: &[u8]) -> bool {
        self.matches(name)
    }
}

pub fn functions() -> [ScalarUDF; 2] {
    let fnmatch = |pattern: &str, ignores_case| Fnmatch::new(&unescape(pattern), ignores_case);
    let regex = |pattern: &str, ignores_case| {
        RegexBuilder::new(pattern).case_insensitive(ignores_case).build()
    };
    [matcher("fnmatch", fnmatch), matcher("regexp_bytes", regex)]
}

fn matcher<T: Test>(
    name: &'static str,
    compile: fn(&str, bool) -> Result<T, regex::Error>,
) -> ScalarUDF {
    let cache = Mutex::new(HashMap::<(String, bool), T>::new());
    function(
        name,
        &[DataType::Utf8, DataType::Utf8, DataType::Boolean],
        DataType::Boolean,
        move |arguments| {
            let (Some(Some(pattern)), &ScalarValue::Boolean(Some(ignores_case))) =
                (constant(&arguments[1])?.try_as_str(), constant(&arguments[2])?)
            else {
                return Ok(ScalarValue::Boolean(None).into());
            };
            let key = (pattern.to_owned(), ignores_case);
            let known = cache.lock().get(&key).cloned();
            let test = known.map_or_else(|| compile(pattern, ignores_case), Ok);
            let test = test.map_err(|cause| exec_datafusion_err!("{name}: {cause}"))?;
            let mut known = cache.lock();
            if known.len() == MAX_CACHED {
                known.clear();
            }
            known.insert(key, test.clone());
            drop(known);
            let answers =
                BooleanArray::from_unary(&texts(arguments)?, |text| test.passes(&unescape(text)));
            Ok(ColumnarValue::Array(Arc::new(answers)))
        },
    )
}

/// A shell pattern, as `find -name` takes it. `*` matches a slash and a leading dot too.
#[derive(Clone)]
pub struct Fnmatch {
    /// For a name and a pattern that are both UTF-8.
    by_character: Option<Regex>,
    by_byte: Regex,
}

impl Fnmatch {
    /// Fails only for a pattern that is too large, or has an unknown class such as `[[:x:]]`.
    pub fn new(pattern: &[u8], ignores_case: bool) -> Result<Self, regex::Error> {
        let compile = |units: Vec<char>, is_unicode| {
            let mut builder = RegexBuilder::new(&translate(&units, is_unicode));
            builder
                .unicode(is_unicode)
                .dot_matches_new_line(true)
                .case_insensitive(ignores_case)
                .build()
        };
        Ok(Self {
            by_character: str::from_utf8(pattern)
                .ok()
                .map(|it| compile(it.chars().collect(), true))
                .transpose()?,
            by_byte: compile(pattern.iter().map(|&byte| byte.into()).collect(), false)?,
        })
    }

    /// Whether all of `name` matches.
    pub fn matches(&self, name: &[u8]) -> bool {
        let regex =
            self.by_character.as_ref().filter(|_| name.is_ascii() || str::from_utf8(name).is_ok());
        regex.unwrap_or(&self.by_byte).is_match(name)
    }
}

/// Without Unicode, `\xNN` is a byte.
fn plain(unit: char) -> String {
    if unit <= '\u{FF}' { format!("\\x{:02X}", u32::from(unit)) } else { unit.into() }
}

fn translate(mut rest: &[char], is_unicode: bool) -> String {
    let mut regex = String::from("^");
    while let Some(&unit) = rest.split_off_first() {
        regex += &match unit {
            '*' => ".*".into(),
            '?' => ".".into(),
            '[' if let Some((class, after)) = class(rest, is_unicode) => {
                rest = after;
                class
            }
            // A backslash at the end matches nothing.
            '\\' => rest.split_off_first().map_or("$.".into(), |&it| plain(it)),
            _ => plain(unit),
        };
    }
    regex + "$"
}

/// The class that follows a `[`, and what is left. `None` if it is never closed.
fn class(mut rest: &[char], is_unicode: bool) -> Option<(String, &[char])> {
    let is_negated = matches!(rest.first()?, '!' | '^');
    rest = &rest[usize::from(is_negated)..];
    // A range that runs backward is empty, so the class starts with nothing in it.
    let (mut class, mut is_first) = (format!("[{}[a&&b]", if is_negated { "^" } else { "" }), true);
    let member = |rest: &mut &[char]| match *rest.split_off_first()? {
        '\\' => rest.split_off_first().copied(),
        unit => Some(unit),
    };
    loop {
        match rest {
            [']', after @ ..] if !is_first => return Some((class + "]", after)),
            ['[', ':', name @ ..]
                if let Some(len) = name.windows(2).position(|it| it == [':', ']']) =>
            {
                let name = String::from_iter(rest.split_off(..len + 4)?);
                class += WIDE_CLASSES
                    .iter()
                    .find(|it| is_unicode && it.0 == name)
                    .map_or(&name, |it| it.1);
            }
            _ => {
                let low = member(&mut rest)?;
                let is_range = matches!(rest, ['-', next, ..] if *next != ']');
                let high = if is_range {
                    rest.split_off_first().and_then(|_| member(&mut rest))?
                } else {
                    low
                };
                class.extend((low <= high).then(|| format!("{}-{}", plain(low), plain(high))));
            }
        }
        is_first = false;
    }
}
