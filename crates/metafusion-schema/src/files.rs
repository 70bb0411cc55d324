use arrow_schema::{DataType, Field, TimeUnit};

/// The time zone of every time in the `files` schema.
pub const UTC: &str = "UTC";

/// The type of every time in the `files` schema.
pub fn time_type() -> DataType {
    DataType::Timestamp(TimeUnit::Microsecond, Some(UTC.into()))
}

macro_rules! file_columns {
    ($($(#[$doc:meta])* $variant:ident $name:literal: $data_type:expr,)*) => {
        /// A column of the `files` schema.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub enum FileColumn {
            $($(#[$doc])* $variant,)*
        }

        impl FileColumn {
            /// Every column, in the schema's order.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// The name in SQL.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }

            fn data_type(self) -> DataType {
                match self {
                    $(Self::$variant => $data_type,)*
                }
            }
        }
    };
}

file_columns! {
    /// Absolute from the source's root, as [text](crate::text).
    Path "path": DataType::Utf8,
    /// The last part of the path, or `/` for the root.
    Name "name": DataType::Utf8,
    /// The true bytes of the path, where its text differs from them.
    RawPath "raw_path": DataType::Binary,
    /// The Lustre FID, or elsewhere the inode number.
    Fid "fid": DataType::Utf8,
    /// A [`FileKind`].
    Type "type": DataType::Utf8,
    /// All of `st_mode`.
    Mode "mode": DataType::Int32,
    /// The number of hard links.
    Nlink "nlink": DataType::Int64,
    /// The owner.
    Uid "uid": DataType::Int64,
    /// The group.
    Gid "gid": DataType::Int64,
    /// The project.
    Projid "projid": DataType::Int64,
    /// Bytes.
    Size "size": DataType::Int64,
    /// Allocated blocks of 512 bytes.
    Blocks "blocks": DataType::Int64,
    /// A [`SizeSource`].
    SizeSource "size_source": DataType::Utf8,
    /// The last read.
    Atime "atime": time_type(),
    /// The last write.
    Mtime "mtime": time_type(),
    /// The last change.
    Ctime "ctime": time_type(),
    /// What a symbolic link points to.
    Target "target": DataType::Utf8,
    /// The owner's name, where the source gives it.
    UserName "user_name": DataType::Utf8,
    /// The group's name, where the source gives it.
    GroupName "group_name": DataType::Utf8,
    /// The GPFS fileset.
    Fileset "fileset": DataType::Utf8,
    /// True for one name of each inode: its first in byte order.
    IsPrimary "is_primary": DataType::Boolean,
}

impl FileColumn {
    /// The Arrow field.
    pub fn field(self) -> Field {
        let always_known =
            matches!(self, Self::Path | Self::Name | Self::SizeSource | Self::IsPrimary);
        Field::new(self.name(), self.data_type(), !always_known)
    }
}

/// The values of the `type` column.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum FileKind {
    File,
    Dir,
    Link,
    Fifo,
    Sock,
    Blk,
    Chr,
}

impl FileKind {
    /// The text of each kind, by its discriminant.
    pub const NAMES: [&str; 7] = ["file", "dir", "link", "fifo", "sock", "blk", "chr"];

    /// The same for [`words`](crate::words), with a last one for NULL.
    pub const WORDS: [&str; 8] = {
        let [a, b, c, d, e, f, g] = Self::NAMES;
        [a, b, c, d, e, f, g, ""]
    };

    /// Whether a row with this `type` counts as a file in totals. A listing that gives no types is
    /// taken for one of files.
    #[inline]
    pub fn counts_as_file(name: Option<&str>) -> bool {
        matches!(name, None | Some("file" | "link"))
    }

    /// The high bits of `st_mode` for this kind.
    pub fn mode_bits(self) -> u32 {
        [0o10, 0o04, 0o12, 0o01, 0o14, 0o06, 0o02][self as usize] << 12
    }

    /// The kind in the high bits of `st_mode`.
    #[inline]
    pub fn from_mode(mode: u32) -> Option<Self> {
        Some(match mode >> 12 {
            0o10 => Self::File,
            0o04 => Self::Dir,
            0o12 => Self::Link,
            0o01 => Self::Fifo,
            0o14 => Self::Sock,
            0o06 => Self::Blk,
            0o02 => Self::Chr,
            _ => return None,
        })
    }
}

/// `st_mode` as `ls -l` writes it.
pub fn symbolic_mode(mode: i64) -> [u8; 10] {
    let mut text = *b"?rwxrwxrwx";
    text[0] = b"?pc?d?b?-?l?s???"[(mode >> 12 & 0xF) as usize];
    (0..9).filter(|bit| mode >> bit & 1 == 0).for_each(|bit| text[9 - bit] = b'-');
    for (bit, at, letter) in [(0o4000, 3, b's'), (0o2000, 6, b's'), (0o1000, 9, b't')] {
        if mode & bit != 0 {
            text[at] = if text[at] == b'x' { letter } else { letter.to_ascii_uppercase() };
        }
    }
    text
}

/// How far the `size` column can be trusted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum SizeSource {
    /// It is what a client sees.
    Exact,
    /// It was recorded at a close or truncate, and is wrong if the file has changed since.
    Lazy,
    /// The recorded size is known to be out of date, so the column is NULL.
    Stale,
    /// No size is recorded, so the column is NULL.
    #[default]
    Unknown,
}

impl SizeSource {
    /// The text of each source, by its discriminant.
    pub const NAMES: [&str; 4] = ["exact", "lazy", "stale", "unknown"];
}
