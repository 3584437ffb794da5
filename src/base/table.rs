//! What came of looking for one of a kernel's tables.

/// A table that cannot be read is not an empty one: whatever depends on it is unknown.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Table<T> {
    /// The kernel was built without it.
    Absent,
    /// The kernel has it, or may have. This says why it cannot be used, as a clause.
    Unreadable(&'static str),
    Read(T),
}

impl<T> Table<T> {
    pub(crate) fn get(&self) -> Option<&T> {
        match self {
            Self::Read(table) => Some(table),
            Self::Absent | Self::Unreadable(_) => None,
        }
    }

    pub(crate) fn problem(&self) -> Option<&'static str> {
        match self {
            Self::Unreadable(why) => Some(why),
            Self::Absent | Self::Read(_) => None,
        }
    }

    pub(crate) fn and_then<U>(self, read: impl FnOnce(T) -> Result<U, &'static str>) -> Table<U> {
        match self {
            Self::Absent => Table::Absent,
            Self::Unreadable(why) => Table::Unreadable(why),
            Self::Read(table) => read(table).into(),
        }
    }
}

impl<T> From<Result<T, &'static str>> for Table<T> {
    fn from(result: Result<T, &'static str>) -> Self {
        result.map_or_else(Self::Unreadable, Self::Read)
    }
}
