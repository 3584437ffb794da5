//! Go: its movable stacks, its two calling conventions, and the names of its generic functions.

/// Why a return probe on Go code is refused. When `runtime.copystack` grows a stack or the garbage
/// collector scans one, it meets the uretprobe's trampoline and throws "unexpected return pc".
pub(crate) const WHY_NO_URETPROBE: &str =
    "Go moves and scans its stacks, and crashes on a return probe";

/// The greatest size in bytes of the stack check with which a function starts. The check runs a
/// second time after `runtime.morestack` has grown the stack.
pub(crate) const STACK_CHECK_SIZE: u64 = 32;

/// The functions that switch to another stack and make a call there. Their unwind tables do not
/// show the switch.
pub(crate) const STACK_SWITCHES: &[&str] = &[
    "runtime.systemstack",
    "runtime.morestack",
    "runtime.mcall",
    "runtime.asmcgocall",
];

/// The offset of `stack.hi`, the top of a goroutine's stack, in its `g` on a 64-bit machine. It is
/// the same in every version, since cgo's C code knows it too.
pub(crate) const STACK_TOP_IN_G: i64 = 8;

/// A function that the runtime has only if ABIInternal passes values in registers.
pub(crate) const REGISTER_ABI_SIGN: &str = "runtime.spillArgs";

/// The suffix of a function that uses ABI0, the older convention that passes all on the stack.
const ABI0_SUFFIX: &str = ".abi0";

pub(crate) fn is_abi0(name: &str) -> bool {
    name.ends_with(ABI0_SUFFIX)
}

/// The name of the same function under Go's other calling convention, ABI0 or ABIInternal. One of
/// the two is a wrapper that calls the other.
pub(crate) fn abi_twin(name: &str) -> String {
    match name.strip_suffix(ABI0_SUFFIX) {
        Some(internal) => internal.into(),
        None => format!("{name}{ABI0_SUFFIX}"),
    }
}

/// The layout of `string`.
pub(super) fn string_classes(type_name: &str) -> &'static [super::StringClass] {
    const STRING: super::StringClass = super::StringClass::new(&["str"], &["len"]);

    match type_name {
        "string" => &[STRING],
        _ => &[],
    }
}

/// The layout of `[]T`.
pub(super) fn slice_class(type_name: &str) -> Option<super::StringClass> {
    let layout = super::StringClass::new(&["array"], &["len"]);
    type_name.starts_with("[]").then_some(layout)
}

/// The generic function of an instance: `main.Map` for `main.Map[go.shape.int]`.
pub(crate) fn without_type_arguments(name: &str) -> String {
    match (name.find('['), name.rfind(']')) {
        (Some(open), Some(close)) if open < close => [&name[..open], &name[close + 1..]].concat(),
        _ => name.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wrappers_and_instances_lead_back_to_their_function() {
        assert_eq!(
            [abi_twin("os.f"), abi_twin("os.f.abi0")],
            ["os.f.abi0", "os.f"]
        );
        assert_eq!(
            without_type_arguments("main.(*List[go.shape.[]int]).Push"),
            "main.(*List).Push"
        );
    }
}
