//! Symbol lists: `System.map`, `/proc/kallsyms` and the output of `nm`.
//!
//! A list may have been pasted from a terminal, so text above and below it is ignored.

use rustc_hash::FxHashSet;

use super::kernel_data::KernelData;
use super::{Origin, Symbol, SymbolKind, SymbolTable};
use crate::arch::{self, Arch};
use crate::base::address::LinkAddress;
use crate::base::limits::FUNCTION_SIZE;
use crate::base::text::{self, content_lines, may_be_prompt, printable};

/// Debian ships a one-line note as /boot/System.map-VERSION. No real list is this short.
const MAX_STUB_SIZE: usize = 512;

/// How many characters of a bad line its error shows.
const MAX_QUOTED_CHARS: usize = 60;

/// The hex digits of an address in a 32-bit list, and in a 64-bit one.
const DIGITS_32: usize = 8;
const DIGITS_64: usize = 16;

const DEBIAN_STUB: &str = "is Debian's stub, not a symbol list; the real one is \
                           /usr/lib/debug/boot/System.map-VERSION, in the package \
                           linux-image-VERSION-dbg. The boot image beside it works too";

const NOT_A_LIST: &str = "is not an ELF file, a kernel image or a symbol list; \
                          name a vmlinux, a module, a program, a library, or a System.map";

pub(crate) struct SymbolList<'a> {
    /// The symbols that are in no module.
    pub(crate) table: SymbolTable<'a>,
    /// The symbols of the modules that were loaded.
    pub(crate) modules: SymbolTable<'a>,
    /// Whether every address was zero, as `kptr_restrict` makes them. The tables then have
    /// made-up addresses, which keep the order of the list.
    pub(crate) addresses_are_hidden: bool,
}

impl<'a> SymbolList<'a> {
    /// Parses a whole list. An error is a phrase that follows the file's name.
    pub(crate) fn parse(text: &'a str) -> Result<Self, String> {
        if text.len() < MAX_STUB_SIZE && text.contains("The real System.map is in") {
            return Err(DEBIAN_STUB.into());
        }

        let mut symbols = parse_lines(text)?;
        if symbols.is_empty() {
            return Err(NOT_A_LIST.into());
        }
        symbols.retain(|symbol| !symbol.module().is_some_and(is_pseudo_module));

        let addresses_are_hidden = symbols.iter().all(|symbol| symbol.address.0 == 0);
        if addresses_are_hidden {
            for (position, symbol) in (1..).zip(&mut symbols) {
                symbol.address = LinkAddress(position * FUNCTION_SIZE);
            }
        }

        mark_variables(&mut symbols);

        let modules = SymbolTable::new(symbols.extract_if(.., |symbol| symbol.module().is_some()));
        Ok(Self {
            table: SymbolTable::new(symbols),
            modules,
            addresses_are_hidden,
        })
    }

    /// The architecture, if the list has a function that only one architecture's kernel has.
    /// It is an error if that architecture is not supported.
    pub(crate) fn architecture(&self) -> Result<Option<&'static dyn Arch>, String> {
        let unsupported = arch::unsupported::KERNEL_SYMBOLS;

        // The table is large, so it is searched once for all identifying names together.
        let mut identifying: FxHashSet<&str> = unsupported.iter().map(|&(name, _)| name).collect();
        for arch in arch::ALL {
            identifying.extend(arch.facts().kernel.identifying_symbols);
        }
        let names = self.table.code().map(|symbol| symbol.name);
        let present: Vec<_> = names.filter(|name| identifying.contains(name)).collect();

        for (symbol, machine) in unsupported {
            if present.contains(symbol) {
                return Err(format!(
                    "is a symbol list of a {machine} kernel; {}",
                    text::supported()
                ));
            }
        }

        Ok(arch::ALL.into_iter().find(|arch| {
            let own = arch.facts().kernel.identifying_symbols;
            own.iter().any(|name| present.contains(name))
        }))
    }

    /// The architecture whose kernels are usually at the list's addresses.
    pub(crate) fn likely_architecture(&self) -> Option<&'static dyn Arch> {
        if self.addresses_are_hidden {
            return None;
        }

        let median = median_address(&self.table).or_else(|| median_address(&self.modules))?;
        arch::ALL
            .into_iter()
            .find(|arch| arch.facts().kernel.text_addresses.contains(&median.0))
    }
}

/// Makes data of the kernel's variables, whatever their letter.
fn mark_variables(symbols: &mut [Symbol<'_>]) {
    let address_of = |name: &str| {
        let mut own = symbols.iter().filter(|symbol| symbol.module().is_none());
        Some(own.find(|symbol| symbol.name == name)?.address)
    };
    let Some(variables) = KernelData::find(address_of) else {
        return;
    };

    for symbol in symbols {
        if variables.contains(symbol.address) {
            symbol.kind = SymbolKind::Data;
        }
    }
}

/// The address of the function in the middle of a table, which no outlier can move.
fn median_address(table: &SymbolTable<'_>) -> Option<LinkAddress> {
    let middle = table.code().nth(table.code().len() / 2)?;
    Some(middle.address)
}

/// kallsyms lists BPF programs and the kernel's trampolines as modules, but they take no kprobes.
fn is_pseudo_module(name: &str) -> bool {
    name == "bpf" || name.starts_with("__builtin__")
}

/// The symbols of a list. A bad line between two good ones is an error, since the symbol that it
/// stood for could be the duplicate that makes a name ambiguous.
fn parse_lines(text: &str) -> Result<Vec<Symbol<'_>>, String> {
    let mut symbols = Vec::new();
    let mut first_bad_line = None;

    for (number, line) in content_lines(text) {
        let Some(symbol) = parse_symbol_line(line) else {
            let is_harmless = symbols.is_empty() || may_be_prompt(line) || is_undefined(line);
            if !is_harmless && first_bad_line.is_none() {
                first_bad_line = Some((number, line));
            }
            continue;
        };

        if let Some((number, line)) = first_bad_line {
            let shown: String = printable(line).chars().take(MAX_QUOTED_CHARS).collect();
            return Err(format!(
                "line {number} is not `ADDRESS TYPE NAME`: `{shown}`; save the list again"
            ));
        }
        symbols.push(symbol);
    }
    Ok(symbols)
}

/// Whether a line is `nm`'s for an undefined symbol, which has no address.
fn is_undefined(line: &str) -> bool {
    // `nm -A` puts the file and a colon first.
    let line = line
        .split_once(": ")
        .map_or(line, |(_, rest)| rest.trim_start());
    ["U ", "w ", "v "]
        .iter()
        .any(|start| line.starts_with(start))
}

/// Parses one line of kallsyms, of a System.map or of `nm`'s output:
///
/// ```text
/// [FILE:]ADDRESS [SIZE] TYPE NAME [[MODULE] | SOURCE:LINE | # COMMENT]
/// ```
pub(crate) fn parse_symbol_line(line: &str) -> Option<Symbol<'_>> {
    parse_plain_line(line).or_else(|| parse_any_line(line))
}

/// A fast path for a 64-bit address, a type and a name, which is what nearly every line is.
/// It takes a fifth of the time of [`parse_any_line`], and gives the same result.
fn parse_plain_line(line: &str) -> Option<Symbol<'_>> {
    let (address, rest) = line.split_at_checked(DIGITS_64)?;
    let [b' ', letter, b' ', ref name @ ..] = *rest.as_bytes() else {
        return None;
    };
    if !letter.is_ascii_alphabetic() || name.is_empty() || !name.iter().all(u8::is_ascii_graphic) {
        return None;
    }

    let address = LinkAddress(u64::from_str_radix(address, 16).ok()?);
    let name = &rest[rest.len() - name.len()..];
    Some(Symbol::from_letter(name, address, letter))
}

fn parse_any_line(line: &str) -> Option<Symbol<'_>> {
    let mut words = line.split_ascii_whitespace().peekable();

    // `nm -A` puts the file and a colon before the address.
    let address = words.next()?.rsplit(':').next()?;
    if address.len() < DIGITS_32 {
        return None;
    }
    let address = LinkAddress(parse_hex(address)?);

    // `nm -S` puts the size before the type, which is a single letter.
    let size = match words.next_if(|word| word.len() > 1) {
        Some(size) => parse_hex(size)?,
        None => 0,
    };

    let &[letter] = words.next()?.as_bytes() else {
        return None;
    };
    if !letter.is_ascii_alphabetic() && letter != b'?' {
        return None;
    }

    let mut symbol = Symbol::from_letter(words.next()?, address, letter);
    symbol.size = size.try_into().ok()?;

    if let Some(word) = words.next() {
        if let Some(bracketed) = word.strip_prefix('[') {
            symbol.origin = Origin::Module(bracketed.strip_suffix(']')?);
        } else if !word.starts_with('#') && !ends_with_source_line(line) {
            return None;
        }
    }
    Some(symbol)
}

fn parse_hex(word: &str) -> Option<u64> {
    let digits = word.trim_start_matches("0x").trim_start_matches("0X");
    u64::from_str_radix(digits, 16).ok()
}

/// `nm -l` ends a line with `FILE:LINE`, or with `FILE:?`.
fn ends_with_source_line(line: &str) -> bool {
    let Some((_, end)) = line.rsplit_once(':') else {
        return false;
    };
    end.starts_with(|c: char| c == '?' || c.is_ascii_digit())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_line_is_read() {
        let plain = Symbol::from_letter("f", LinkAddress(0xc100_0000), b't');
        assert_eq!(parse_symbol_line("c1000000 t f"), Some(plain));
        assert_eq!(
            parse_symbol_line("c1000000 00000020 t f"),
            Some(Symbol {
                size: 0x20,
                ..plain
            })
        );
        assert_eq!(
            parse_symbol_line("c1000000 t f\t[xfs]"),
            Some(Symbol {
                origin: Origin::Module("xfs"),
                ..plain
            })
        );
        assert_eq!(
            parse_symbol_line("vmlinux:c1000000 t f\t/src/f.c:12"),
            Some(plain)
        );
        assert_eq!(parse_symbol_line("c100 t f"), None);
        assert_eq!(parse_plain_line("00000000c1000000 t f"), Some(plain));
        assert_eq!(parse_plain_line("00000000c1000000 t f\t[xfs]"), None);
    }

    #[test]
    fn a_hole_is_named_by_its_line() {
        let problem = SymbolList::parse("c1000000 t f\nnoise\nc1000010 t g\n")
            .err()
            .unwrap();
        assert_eq!(
            problem,
            "line 2 is not `ADDRESS TYPE NAME`: `noise`; save the list again"
        );
    }
}
