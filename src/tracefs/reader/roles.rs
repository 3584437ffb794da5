//! Says what each record is for, by its event and, where an event is shared, by its member.

use rustc_hash::FxHashMap;

use crate::event::schema::Slot;

/// What an event's records are for. The number is the index of a layout.
#[derive(Clone, Copy, Debug)]
pub(super) enum Role {
    /// They are the layout's hits.
    Hits(usize),
    /// They are the entries with which the layout's returns are paired.
    Entries(usize),
    /// They are waypoints of the layout's calls, other than the entries.
    Waypoints(usize),
    /// They are the entries among those waypoints.
    FirstWaypoints(usize),
    /// They are the marks of a tree. This number is that of their plan.
    Marks(usize),
}

/// Which records are meant.
#[derive(Debug)]
pub(crate) struct Origin {
    /// The id in their event's `format`.
    pub(crate) id: u16,
    /// If the event is shared, the field that tells its members apart, and its value.
    pub(crate) member: Option<(Slot, u32)>,
}

impl Origin {
    /// All the records of an event.
    pub(super) fn whole(id: u16) -> Self {
        Self { id, member: None }
    }
}

#[derive(Debug, Default)]
pub(super) struct Roles {
    events: FxHashMap<u16, EventRoles>,
}

#[derive(Debug, Default)]
struct EventRoles {
    /// The field with the number of the member. An event that is not shared has only member 0.
    member: Option<Slot>,
    /// The roles of each member. It has several if several specs name one tracepoint.
    by_member: Vec<Vec<Role>>,
}

impl Roles {
    pub(super) fn add(&mut self, origin: Origin, role: Role) {
        let (slot, number) = origin.member.unzip();
        let number = number.unwrap_or(0) as usize;

        let event = self.events.entry(origin.id).or_default();
        event.member = slot;
        if event.by_member.len() <= number {
            event.by_member.resize(number + 1, Vec::new());
        }
        event.by_member[number].push(role);
    }

    /// Has the latest role of a tracepoint come before its others.
    pub(super) fn put_latest_first(&mut self, id: u16) {
        let event = self.events.get_mut(&id);
        if let Some(roles) = event.and_then(|event| event.by_member.first_mut()) {
            roles.rotate_right(1);
        }
    }

    /// One of the roles of a record, by its position among them.
    pub(super) fn get(&self, id: u16, record: &[u8], position: usize) -> Option<Role> {
        let event = self.events.get(&id)?;
        let member = match &event.member {
            Some(slot) => usize::try_from(slot.word(record)?).ok()?,
            None => 0,
        };

        event.by_member.get(member)?.get(position).copied()
    }
}
