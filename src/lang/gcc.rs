//! GCC, as it shows in `DW_AT_producer`.

use crate::arch::Width;

/// Whether any GNU tool made the code, which includes the assembler.
pub(crate) fn is_gnu(producer: &str) -> bool {
    producer.starts_with("GNU ")
}

/// Whether GCC's C or C++ compiler made the code.
pub(crate) fn is_gcc(producer: &str) -> bool {
    producer.starts_with("GNU C")
}

/// Whether the code was optimised. GCC lists its switches in the producer by default
/// (`-grecord-gcc-switches`), and the last `-O` is the one that counts.
pub(crate) fn switches_optimise(producer: &str) -> bool {
    let level = producer.split(' ').rfind(|word| word.starts_with("-O"));
    level.is_some_and(|level| level != "-O0")
}

/// With `-fno-var-tracking`, each variable gets one location for its whole scope, even where the
/// variable is not there.
pub(crate) fn lacks_var_tracking(producer: &str) -> bool {
    producer.split(' ').any(|word| word == "-fno-var-tracking")
}

/// Whether a function that kept its name also kept the ABI's calling convention.
///
/// IPA-SRA renames a function whose parameters or result it changes. On i386, though, GCC passes a
/// static function's parameters in registers and leaves its name alone.
pub(crate) fn renames_changed_signatures(width: Width) -> bool {
    width == Width::Bits64
}

/// Whether the symbol is a clone by IPA-SRA, which may have dropped the function's result.
pub(crate) fn is_isra_clone(symbol: &str) -> bool {
    symbol.contains(".isra.")
}

/// Whether the symbol is any clone. IPA-SRA also changes those of IPA-CP, and may not rename them.
pub(crate) fn is_clone(symbol: &str) -> bool {
    is_isra_clone(symbol) || symbol.contains(".constprop.")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_optimisation_switch_counts() {
        assert!(switches_optimise("GNU C17 12.2.0 -g -O0 -Os"));
        assert!(
            !switches_optimise("GNU C17 12.2.0 -O2 -g -O0")
                && !switches_optimise("GNU C17 12.2.0 -g")
        );
        assert!(!lacks_var_tracking(
            "GNU C17 12.2.0 -fno-var-tracking-assignments"
        ));
    }
}
