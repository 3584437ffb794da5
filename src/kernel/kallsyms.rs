//! Decodes the symbol table that a kernel keeps for itself, which survives stripping.
//!
//! Its arrays have no header and no names, so they are found by their shape. In order:
//!
//! ```text
//! up to Linux 6.3:  offsets base count names markers [order] tokens token-index
//! from Linux 6.4:                count names markers tokens token-index offsets base order
//! ```

use memchr::memmem;
use probeaddr_arch::Width;

use crate::address::LinkAddress;
use crate::bytes::{i32_at, string_at, u16_at, u32_at, word_at};
use crate::elf::Elf;
use crate::symbols::{Symbol, SymbolKind};

/// Each marker gives the position of every 256th name.
const NAMES_PER_MARKER: usize = 256;
/// Far more than any kernel's names and markers take up.
const MAX_TABLE_SIZE: usize = 32 << 20;

pub(crate) fn embedded_symbols<'a>(elf: &Elf<'a>) -> Option<Vec<Symbol<'a>>> {
    let bytes = elf.section_data(".rodata").ok().filter(|bytes| !bytes.is_empty()).unwrap_or(elf.data);
    let (names, addresses) =
        decode_kallsyms(bytes, elf.width(), elf.section(".text").map(|section| section.address))?;
    let symbols = elf.store.keep_text(names).split('\n').zip(addresses).filter_map(|(entry, address)| {
        let mut symbol = Symbol::from_letter(entry.get(1..)?, address, *entry.as_bytes().first()?);
        // Data in the init sections is listed as text on some architectures.
        if symbol.is_code() && elf.code_range_at(address).is_none() {
            symbol.kind = SymbolKind::Data;
        }
        Some(symbol)
    });
    Some(symbols.collect())
}

/// The names, each after its type letter and on a line of its own, and their addresses.
pub(crate) fn decode_kallsyms(
    bytes: &[u8],
    width: Width,
    text: Option<LinkAddress>,
) -> Option<(String, Vec<LinkAddress>)> {
    // A character that is in use is its own token, so the ten digits are always in a row.
    let digits: Vec<u8> = (b'0'..=b'9').flat_map(|digit| [digit, 0]).collect();
    memmem::find_iter(bytes, &digits).take(16).find_map(|at| Image { bytes, width, text }.decode(at))
}

struct Image<'a> {
    bytes: &'a [u8],
    width: Width,
    text: Option<LinkAddress>,
}

struct Tokens<'a> {
    start: usize,
    /// Where the token index ends.
    end: usize,
    texts: Vec<&'a [u8]>,
}

impl<'a> Image<'a> {
    fn word_size(&self) -> usize {
        self.width.bytes().into()
    }

    /// Every array starts at a multiple of the word size.
    fn aligned(&self, at: usize) -> usize {
        at.next_multiple_of(self.word_size())
    }

    fn decode(&self, zero_token: usize) -> Option<(String, Vec<LinkAddress>)> {
        let tokens = self.tokens(zero_token)?;
        let earliest = tokens.start.saturating_sub(MAX_TABLE_SIZE);
        let mut candidates = (self.aligned(earliest)..tokens.start).step_by(self.word_size()).rev();
        let (count_at, count) = candidates.find_map(|at| Some((at, self.count_at(at, tokens.start)?)))?;
        let mut names = Vec::new();
        let mut at = count_at + self.word_size();
        for _ in 0..count {
            let (codes, next) = self.name_at(at)?;
            codes.iter().for_each(|&code| names.extend_from_slice(tokens.texts[usize::from(code)]));
            if names.len() > 4 * MAX_TABLE_SIZE {
                return None;
            }
            names.push(b'\n');
            at = next;
        }
        let before = count_at.checked_sub(self.word_size() + self.aligned(4 * count));
        let mut places = [Some(self.aligned(tokens.end)), before].into_iter().flatten();
        let addresses = places.find_map(|offsets| self.addresses(offsets, count))?;
        Some((String::from_utf8(names).ok()?, addresses))
    }

    fn tokens(&self, zero_token: usize) -> Option<Tokens<'a>> {
        let end =
            (b'0'..=u8::MAX).try_fold(zero_token, |at, _| Some(at + string_at(self.bytes, at)?.len() + 1))?;
        let index = self.aligned(end);
        let offset = |code: usize| u16_at(self.bytes, index + 2 * code).map(usize::from);
        let start = zero_token.checked_sub(offset(b'0'.into())?)?;
        let texts: Vec<_> =
            (0..256).map(|code| string_at(self.bytes, start + offset(code)?)).collect::<Option<_>>()?;
        let is_packed = texts.iter().map(|text| text.len() + 1).sum::<usize>() == end - start;
        (is_packed && !texts.iter().any(|text| text.contains(&b'\n'))).then_some(Tokens {
            start,
            end: index + 512,
            texts,
        })
    }

    /// One name's token codes, and where the next name starts. A long name has two length bytes.
    fn name_at(&self, at: usize) -> Option<(&'a [u8], usize)> {
        let (length, start) = match *self.bytes.get(at..)? {
            [0, ..] | [] | [0x80..=0xff] => return None,
            [low @ 0x80..=0xff, high, ..] => (usize::from(low & 0x7f) | usize::from(high) << 7, at + 2),
            [length, ..] => (usize::from(length), at + 1),
        };
        Some((self.bytes.get(start..start + length)?, start + length))
    }

    /// The number at `at`, if as many names follow it, and then markers that agree with them.
    fn count_at(&self, at: usize, limit: usize) -> Option<usize> {
        const MAX_NAME: usize = 512;
        let count = usize::try_from(word_at(self.bytes, at, self.width)?).ok()?;
        let start = at + self.word_size();
        if count <= NAMES_PER_MARKER || count > limit.checked_sub(start)? / 3 {
            return None;
        }
        let skip = |from, names| {
            (0..names).try_fold(from, |at, _| {
                self.name_at(at).filter(|(codes, _)| codes.len() <= MAX_NAME).map(|(_, next)| next)
            })
        };
        let second_marker = skip(start, NAMES_PER_MARKER)?;
        let markers = self.aligned(skip(second_marker, count - NAMES_PER_MARKER)?);
        let agree = u32_at(self.bytes, markers)? == 0
            && u32_at(self.bytes, markers + 4)? as usize == second_marker - start;
        (agree && markers < limit).then_some(count)
    }

    fn addresses(&self, offsets: usize, count: usize) -> Option<Vec<LinkAddress>> {
        // On ppc64le the base is left for the kernel to relocate at boot.
        let stored = word_at(self.bytes, self.aligned(offsets + 4 * count), self.width).map(LinkAddress);
        let base = stored.filter(|base| base.0 != 0).or(self.text)?;
        let values: Vec<i32> =
            (0..count).map(|index| i32_at(self.bytes, offsets + 4 * index)).collect::<Option<_>>()?;
        // Where per-CPU symbols are absolute, they are the positive values, and the rest count down.
        let counts_down = values[count / 2] < 0;
        let address = |&value: &i32| match value {
            _ if !counts_down => base.plus((value as u32).into()),
            0.. => LinkAddress(value as u64),
            _ => base.shifted(-1 - i64::from(value)),
        };
        let addresses: Vec<_> = values.iter().map(address).collect();
        (addresses.is_sorted() && addresses.first() != addresses.last()).then_some(addresses)
    }
}
