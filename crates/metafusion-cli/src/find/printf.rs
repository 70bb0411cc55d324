//! The formats of `-printf`, of which the other actions are special cases.

use crate::subject::Subject;

/// Wider than any use, and narrow enough that a slip cannot fill the memory.
const MAX_WIDTH: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Field {
    Path,
    /// Below the start.
    RelativePath,
    Start,
    Name,
    Directory,
    Depth,
    /// A column as it is.
    Plain(&'static str),
    Kibibytes,
    OctalMode,
    SymbolicMode,
    Kind,
    Target,
    User,
    Group,
    /// A column, and the letter of its form, if any.
    Time(&'static str, Option<u8>),
    LongListing,
}

#[derive(Clone, Debug, Default)]
pub struct Directive {
    pub flags: Vec<u8>,
    pub width: usize,
    pub precision: Option<usize>,
}

impl Directive {
    pub fn is_plain(&self) -> bool {
        self.width == 0 && self.precision.is_none() && self.flags.is_empty()
    }
}

#[derive(Clone, Debug)]
pub enum Piece {
    Bytes(Vec<u8>),
    Field(Field, Directive),
}

#[derive(Clone, Debug)]
pub struct Template {
    pub pieces: Vec<Piece>,
    columns: Vec<&'static str>,
}

pub fn inode_column(is_lustre: bool) -> &'static str {
    if is_lustre { "client_ino" } else { "fid" }
}

impl Template {
    /// If it is a path and one more byte, as with `-print` and `-print0`, that byte.
    pub fn path_ending(&self) -> Option<u8> {
        match &self.pieces[..] {
            [Piece::Field(Field::Path, it), Piece::Bytes(end)]
                if it.is_plain() && end.len() == 1 =>
            {
                Some(end[0])
            }
            _ => None,
        }
    }

    pub fn parse(mut rest: &[u8], subject: &Subject) -> Result<Self, String> {
        let mut template = Self { pieces: Vec::new(), columns: Vec::new() };
        while let Some(&byte) = rest.split_off_first() {
            match byte {
                b'\\' if rest.starts_with(b"c") => break,
                b'\\' => template.push_byte(escaped(&mut rest)),
                b'%' if rest.starts_with(b"%") => {
                    template.push_byte(*rest.split_off_first().unwrap_or(&byte))
                }
                b'%' => {
                    let (directive, field) = (directive(&mut rest)?, field(&mut rest, subject)?);
                    let choices = field.columns();
                    if !choices.is_empty() && !choices.iter().any(|it| subject.knows(it)) {
                        return Err(format!("{} has no {}", subject.source, choices[0]));
                    }
                    template.columns.extend(choices);
                    template.pieces.push(Piece::Field(field, directive));
                }
                _ => template.push_byte(byte),
            }
        }
        Ok(template)
    }

    pub fn long_listing(subject: &Subject) -> Self {
        let mut columns = vec![
            inode_column(subject.knows("client_ino")),
            "blocks",
            "mode",
            "type",
            "nlink",
            "size",
            "mtime",
            "target",
        ];
        columns.extend([Field::User, Field::Group].into_iter().flat_map(Field::columns));
        columns.extend(["rdev_major", "rdev_minor"].into_iter().filter(|it| subject.knows(it)));
        Self { pieces: vec![Piece::Field(Field::LongListing, Directive::default())], columns }
    }

    pub fn columns(&self) -> impl Iterator<Item = &'static str> {
        self.columns.iter().copied()
    }

    /// Whether it prints a path, and a newline at the end.
    pub fn gives_lines(&self) -> bool {
        matches!(&self.pieces[..], [Piece::Field(Field::Path, _), Piece::Bytes(end)] if end == b"\n")
    }

    fn push_byte(&mut self, byte: u8) {
        match self.pieces.last_mut() {
            Some(Piece::Bytes(bytes)) => bytes.push(byte),
            _ => self.pieces.push(Piece::Bytes(vec![byte])),
        }
    }
}

impl Field {
    /// The columns that it reads, beside the path. Any one is enough.
    fn columns(self) -> Vec<&'static str> {
        match self {
            Self::Plain(column) | Self::Time(column, _) => vec![column],
            Self::Kibibytes => vec!["blocks"],
            Self::OctalMode | Self::SymbolicMode => vec!["mode"],
            Self::Kind => vec!["type"],
            Self::Target => vec!["target"],
            Self::User => vec!["uid", "user_name"],
            Self::Group => vec!["gid", "group_name"],
            _ => Vec::new(),
        }
    }
}

/// The byte that a backslash and what follows stand for. An unknown escape stays as it is.
fn escaped(rest: &mut &[u8]) -> u8 {
    let digits = rest.iter().take(3).take_while(|it| (b'0'..=b'7').contains(it)).count();
    if digits > 0 {
        return rest
            .split_off(..digits)
            .into_iter()
            .flatten()
            .fold(0_u8, |sum, it| sum.wrapping_shl(3) | (it - b'0'));
    }
    let known = rest.first().and_then(|letter| br"abfnrtv\".iter().position(|it| it == letter));
    known.inspect(|_| *rest = &rest[1..]).map_or(b'\\', |at| b"\x07\x08\x0C\n\r\t\x0B\\"[at])
}

fn directive(rest: &mut &[u8]) -> Result<Directive, String> {
    let number = |rest: &mut &[u8]| {
        let digits = rest
            .split_off(..rest.iter().take_while(|it| it.is_ascii_digit()).count())
            .unwrap_or_default();
        let number = digits.iter().try_fold(0, |sum, it| {
            Some(10 * sum + usize::from(it - b'0')).filter(|&it| it <= MAX_WIDTH)
        });
        number.ok_or(format!("a width is at most {MAX_WIDTH}"))
    };
    let flags = rest
        .split_off(..rest.iter().take_while(|it| b"-+ #0".contains(it)).count())
        .unwrap_or_default()
        .into();
    let width = number(rest)?;
    let has_precision = rest.strip_prefix(b".").inspect(|after| *rest = after).is_some();
    Ok(Directive { flags, width, precision: has_precision.then(|| number(rest)).transpose()? })
}

fn field(rest: &mut &[u8], subject: &Subject) -> Result<Field, String> {
    let mut next = || rest.split_off_first().copied().ok_or("it ends within a % directive");
    let time = |letter: u8| match letter.to_ascii_lowercase() {
        b'a' => "atime",
        b'c' => "ctime",
        b'b' => "btime",
        _ => "mtime",
    };
    Ok(match next()? {
        b'p' => Field::Path,
        b'P' => Field::RelativePath,
        b'H' => Field::Start,
        b'f' => Field::Name,
        b'h' => Field::Directory,
        b'd' => Field::Depth,
        b's' => Field::Plain("size"),
        b'b' => Field::Plain("blocks"),
        b'k' => Field::Kibibytes,
        b'n' => Field::Plain("nlink"),
        b'i' => Field::Plain(inode_column(subject.knows("client_ino"))),
        b'D' => Field::Plain("device"),
        b'U' => Field::Plain("uid"),
        b'G' => Field::Plain("gid"),
        b'u' => Field::User,
        b'g' => Field::Group,
        b'm' => Field::OctalMode,
        b'M' => Field::SymbolicMode,
        b'y' => Field::Kind,
        b'l' => Field::Target,
        letter @ (b'a' | b'c' | b't') => Field::Time(time(letter), None),
        letter @ (b'A' | b'C' | b'T' | b'B') => match next()? {
            form if b"@+HIklMprSTXZaAbBcdDFhjmUwWxyYsz".contains(&form) => {
                Field::Time(time(letter), Some(form))
            }
            form => return Err(format!("there is no form of time '{}'", form.escape_ascii())),
        },
        b'L' => Field::Plain(match next()? {
            b'F' => "fid",
            b'P' => "projid",
            b'c' => "stripe_count",
            b'S' => "stripe_size",
            b'o' => "osts",
            b'p' => "pools",
            b'i' => "mdt_index",
            other => return Err(format!("there is no directive %L{}", other.escape_ascii())),
        }),
        other => return Err(format!("there is no directive %{}", other.escape_ascii())),
    })
}
