//! What a type or an event is made of, as plain data.

/// A type with its members, or an event with its fields.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Layout {
    /// As in `struct sock` or `sched:sched_switch`.
    pub name: String,
    /// Where it was read.
    pub origin: Origin,
    /// What a typedef stands for, under any further typedefs.
    pub alias_of: Option<String>,
    /// In bytes. An event has none, nor has a type that is only declared.
    pub size: Option<u64>,
    /// The members or fields, in the order of their declaration.
    pub parts: Vec<Part>,
    /// The values and names of an enum.
    pub enumerators: Vec<(i128, String)>,
}

/// What describes a [`Layout`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// A binary's debug info.
    Dwarf,
    /// A kernel's or a module's BTF.
    Btf,
    /// An event's `format` file.
    Tracefs,
}

/// A member, a base class or an event's field.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Part {
    /// An anonymous member and a base class have none.
    pub name: Option<String>,
    /// Its type, roughly as C writes it.
    pub type_name: String,
    /// How it belongs to the whole.
    pub kind: PartKind,
    /// From the start of the outermost type. A static member and a virtual base have none.
    pub bit_offset: Option<u64>,
    /// The size of its type in bytes. A flexible array has none.
    pub size: Option<u64>,
    /// The width of a bit field.
    pub bits: Option<u64>,
    /// The members of a base class, or of a type that has no name to be looked up by.
    pub parts: Vec<Part>,
}

/// How a [`Part`] belongs to the whole.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PartKind {
    /// An ordinary member, or a field.
    Member,
    /// A base class.
    Base,
    /// A base class whose offset is known only at run time.
    VirtualBase,
    /// A static member.
    Static,
}
