//! Conditions, which become SQL.

#[derive(Clone, Debug, PartialEq)]
pub enum Logic {
    Constant(bool),
    /// With the column whose NULL leaves it undecided, if that can happen.
    Test(String, Option<&'static str>),
    Not(Box<Self>),
    /// All hold if the flag is set, and otherwise any.
    Joined(bool, Vec<Self>),
}

impl Logic {
    pub fn test(sql: impl Into<String>) -> Self {
        Self::Test(sql.into(), None)
    }

    pub fn negated(self) -> Self {
        match self {
            Self::Constant(value) => Self::Constant(!value),
            Self::Not(inner) => *inner,
            other => Self::Not(other.into()),
        }
    }

    pub fn all(items: impl IntoIterator<Item = Self>) -> Self {
        Self::joined(true, items)
    }

    pub fn any(items: impl IntoIterator<Item = Self>) -> Self {
        Self::joined(false, items)
    }

    fn joined(is_all: bool, items: impl IntoIterator<Item = Self>) -> Self {
        let mut kept = Vec::new();
        for item in items {
            match item {
                Self::Constant(value) if value == is_all => {}
                Self::Constant(_) => return item,
                Self::Joined(same, inner) if same == is_all => kept.extend(inner),
                _ => kept.push(item),
            }
        }
        if kept.len() > 1 {
            Self::Joined(is_all, kept)
        } else {
            kept.pop().unwrap_or(Self::Constant(is_all))
        }
    }

    /// The same, where each undecided test has the value that makes the whole `wanted`, if any does.
    pub fn hoping_for(&self, wanted: bool) -> Self {
        match self {
            Self::Test(sql, Some(column)) if wanted => {
                Self::test(format!("({sql} OR {column} IS NULL)"))
            }
            Self::Test(sql, Some(column)) => {
                Self::test(format!("({sql} AND {column} IS NOT NULL)"))
            }
            Self::Not(inner) => inner.hoping_for(!wanted).negated(),
            Self::Joined(is_all, items) => {
                Self::Joined(*is_all, items.iter().map(|it| it.hoping_for(wanted)).collect())
            }
            _ => self.clone(),
        }
    }

    pub fn sql(&self) -> String {
        match self {
            Self::Constant(value) => value.to_string(),
            Self::Test(sql, _) => sql.clone(),
            Self::Not(inner) => format!("NOT {}", inner.sql()),
            Self::Joined(is_all, items) => join(items, if *is_all { " AND " } else { " OR " }),
        }
    }
}

/// A long chain is halved, as the planner recurses along it.
fn join(items: &[Logic], operator: &str) -> String {
    let parts: Vec<_> = match items.len() {
        ..=32 => items.iter().map(Logic::sql).collect(),
        len => items.chunks(len.div_ceil(16)).map(|some| join(some, operator)).collect(),
    };
    format!("({})", parts.join(operator))
}
