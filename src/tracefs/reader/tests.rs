//! The reader, on made-up records.

use super::*;
use crate::event::EventName;
use crate::event::schema::Schema;

const RETURN_ID: u16 = 1;
const ENTRY_ID: u16 = 2;

/// No kernel gives out ids above `PID_MAX_LIMIT`, so /proc knows nothing of these.
const TRACED: u32 = 5_000_000;
const CHILD: u32 = TRACED + 1;

/// A uretprobe and its entry, whose records have only a stack pointer.
fn uretprobe() -> Layout {
    let format = "ID: 1\n\tfield:u64 sp;\toffset:8;\tsize:8;\tsigned:0;\n";
    let stack_pointer = Schema::parse(format).unwrap().slots.remove(0);
    let event = EventName {
        group: "probe".into(),
        name: "f".into(),
    };

    Layout {
        hit: Hit::blank(event, std::iter::empty()),
        columns: Vec::new(),
        condition: None,
        is_kernel: false,
        is_sampled: false,
        is_unscoped: false,
        is_summed: false,
        comm: None,
        stack_pointer: Some(stack_pointer.clone()),
        location: Vec::new(),
        returns_to: None,
        raw_system_call: None,
        result: None,
        entry: Some(EntryLayout {
            stack_pointer,
            caller: None,
            popped: 0,
            is_needed: false,
            audits_returns: true,
        }),
        waypoints: None,
    }
}

fn fire(reader: &mut Reader, id: u16, thread: u32, depth: u64) {
    let stack_pointer = 0x10_0000 - 16 * depth;
    let mut bytes = u32::from(id).to_le_bytes().to_vec();
    bytes.extend(thread.to_le_bytes());
    bytes.extend(stack_pointer.to_le_bytes());

    let record = Record {
        time: 1,
        content: Content::Event(0..bytes.len()),
        bytes: Arc::new(bytes),
    };
    _ = reader.read(0, &record, &mut |_| ControlFlow::Continue(()));
}

#[test]
fn only_calls_in_the_scope_count_as_too_deep_or_unreturned() {
    let mut reader = Reader::default();
    let entry = Origin::whole(ENTRY_ID);
    reader.add_event(uretprobe(), Origin::whole(RETURN_ID), Some(entry));
    reader.wanted.processes = Processes::Only(TRACED);

    // Each goes 70 deep. The kernel reports the outer 64 returns, and the last has yet to come.
    for thread in [TRACED, CHILD] {
        reader.threads.get(thread).process = Some(thread);
        for depth in 0..70 {
            fire(&mut reader, ENTRY_ID, thread, depth);
        }
        for depth in (1..64).rev() {
            fire(&mut reader, RETURN_ID, thread, depth);
        }
    }

    let counts = [reader.hits, reader.nesting.too_deep, reader.unreturned()];
    assert_eq!(counts, [63, 6, 1]);
}
