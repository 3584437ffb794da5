//! The names of the fields and events that a trace adds to what the user asked for.

/// The thread's name, which a record does not otherwise have.
pub(super) const COMM: &str = "probeaddr_comm";
/// The last string of a record, which shows whether the kernel has cut an earlier one.
pub(super) const END: &str = "probeaddr_end";
/// The stack pointer, by which a return is paired with its entry.
pub(super) const STACK_POINTER: &str = "probeaddr_sp";
/// The return address at the entry, before a return probe replaces it.
pub(super) const CALLER: &str = "probeaddr_caller";
/// The number of a probe's own event, among those that share one in the kernel.
pub(super) const MEMBER: &str = "probeaddr_member";
/// The number of a waypoint, among those of its event.
pub(super) const WAYPOINT: &str = "probeaddr_point";
/// The register that a conditional branch at a waypoint tests.
pub(super) const TESTED: &str = "probeaddr_tested";
/// The address of the running goroutine's `g`, and the top of its stack.
pub(super) const GOROUTINE: &str = "probeaddr_g";
pub(super) const STACK_TOP: &str = "probeaddr_top";
/// The number of a mark, among those of its plan.
pub(super) const MARK: &str = "probeaddr_mark";
/// The result register, where a call returns.
pub(super) const RESULT: &str = "probeaddr_result";
/// The address to which a call through a pointer goes.
pub(super) const TARGET: &str = "probeaddr_target";
/// The address to which a kretprobe's function really returns.
pub(super) const RETURNS_TO: &str = "probeaddr_ret";
/// How the fields that have the names of files begin.
pub(super) const FILE_NAME: &str = "probeaddr_file";

/// The field that has the length of a Go or Rust string. `index` is that of the string's field.
pub(super) fn length(index: usize) -> String {
    format!("probeaddr_length{index}")
}

/// The field that has the name of a file. `index` is that of the `struct file *`.
pub(super) fn file_name(index: usize) -> String {
    format!("{FILE_NAME}{index}")
}

/// The field that has the object of a string that may be short. `index` is that of the string.
pub(super) fn object(index: usize) -> String {
    format!("probeaddr_object{index}")
}

/// The event at the entry of a paired return probe. `index` is that of the return's event.
pub(super) fn entry_event(index: usize) -> String {
    format!("probeaddr_entry{index}")
}

/// The event of a tree's marks. `index` is the number of their plan.
pub(super) fn mark_event(index: usize) -> String {
    format!("probeaddr_marks{index}")
}
