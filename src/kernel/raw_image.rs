//! Turns a boot image that is only a copy of memory, as arm64's `Image` is, into the ELF file that it was made from.
//!
//! The image's own pointers give its address, and its kallsyms give its sections.

use object::elf::{FileHeader64, ProgramHeader64, Rela64, SectionHeader64};
use object::{LittleEndian as LE, U16, U32, U64, elf, pod};
use rustc_hash::FxHashMap;

use super::kallsyms::{Surroundings, decode_kallsyms};
use crate::arch::{Facts, RawImage};
use crate::base::address::LinkAddress;
use crate::base::bytes::u64_at;

/// Where the image is in the ELF file. The headers come before it.
const IMAGE_OFFSET: usize = 4096;
const NO_SYMBOLS: &str =
    "its kallsyms table is missing, damaged or of an unknown layout; name its debug vmlinux or System.map";

pub(super) fn identify(bytes: &[u8]) -> Option<(&'static Facts, RawImage)> {
    let mut known =
        crate::arch::ALL.iter().filter_map(|arch| Some((arch.facts(), arch.facts().kernel.raw_image?)));
    known.find(|(_, RawImage { magic: (at, magic), .. })| {
        bytes.get(*at..).is_some_and(|rest| rest.starts_with(magic))
    })
}

pub(super) fn to_elf(facts: &Facts, layout: RawImage, image: &[u8]) -> Result<Vec<u8>, String> {
    let base = link_address(facts, layout, image).ok_or("it has no pointer that shows its address")?;
    let mut file = vec![0; IMAGE_OFFSET];
    file.extend_from_slice(image);
    relocate(layout, base, image, &mut file[IMAGE_OFFSET..]);
    // Some kernels list no symbol before `_stext`, which is one segment of 64 KiB in.
    let code = [base, base.plus(0x10000)].map(|start| start..base.plus(image.len() as u64));
    let around = Surroundings { width: facts.width, start: base, code: &code };
    let (names, addresses) = decode_kallsyms(&file[IMAGE_OFFSET..], &around).ok_or(NO_SYMBOLS)?;
    let is_bound = |name: &str| layout.sections.iter().any(|&(_, start, end)| name == start || name == end);
    let symbols =
        names.split('\n').zip(addresses).filter_map(|(entry, address)| Some((entry.get(1..)?, address)));
    let bounds: FxHashMap<_, _> =
        symbols.filter(|(name, _)| name.starts_with('_') && is_bound(name)).collect();
    let sections = layout.sections.iter().filter_map(|&(name, start, end)| {
        let (start, end) = (bounds.get(start)?.since(base), bounds.get(end)?.since(base));
        (start < end && start < image.len() as u64)
            .then(|| (name, start, end.min(image.len() as u64) - start))
    });
    let headers = headers(facts, base, image.len() as u64, &sections.collect::<Vec<_>>());
    file[..headers.len()].copy_from_slice(&headers);
    Ok(file)
}

/// Most words that look like addresses in the kernel are in the image itself, as pointers or as relocations.
fn link_address(facts: &Facts, layout: RawImage, image: &[u8]) -> Option<LinkAddress> {
    const EVERY: usize = 61;
    let (mut votes, (first, last)) = (FxHashMap::<u64, usize>::default(), facts.kernel.text_addresses);
    for word in image.as_chunks().0.iter().step_by(EVERY).map(|word| u64::from_le_bytes(*word)) {
        if (first..=last).contains(&word) && (1..image.len() as u64).contains(&(word % layout.alignment)) {
            *votes.entry(word - word % layout.alignment).or_default() += 1;
        }
    }
    votes.into_iter().max_by_key(|&(base, count)| (count, base)).map(|(base, _)| LinkAddress(base))
}

/// Fills in the pointers that the linker has left to boot time. Their table is known by its entries' shape.
fn relocate(layout: RawImage, base: LinkAddress, image: &[u8], copy: &mut [u8]) {
    for entry in image.windows(size_of::<Rela64<LE>>()).step_by(8) {
        let mut apply = || {
            u64_at(entry, 8).filter(|&info| info == u64::from(layout.relative_relocation))?;
            let at = usize::try_from(LinkAddress(u64_at(entry, 0)?).since(base)).ok()?;
            copy.get_mut(at..)?.get_mut(..8).map(|slot| slot.copy_from_slice(&entry[16..]))
        };
        apply();
    }
}

/// The file's header, one segment, the sections and their names. Each section has its offset and size in the image.
fn headers(facts: &Facts, base: LinkAddress, size: u64, sections: &[(&str, u64, u64)]) -> Vec<u8> {
    let (half, word, long) =
        (|n: usize| U16::new(LE, n as u16), |n: usize| U32::new(LE, n as u32), |n: u64| U64::new(LE, n));
    let zeros = [0; 64];
    let (Ok((&(mut file), _)), Ok((&(mut segment), _)), Ok((&blank, _))) = (
        pod::from_bytes::<FileHeader64<LE>>(&zeros),
        pod::from_bytes::<ProgramHeader64<LE>>(&zeros),
        pod::from_bytes::<SectionHeader64<LE>>(&zeros),
    ) else {
        return Vec::new();
    };
    let (mut names, mut table) = (vec![0], vec![blank]);
    for &(name, start, size) in sections {
        let flags =
            if name.ends_with(".text") { elf::SHF_ALLOC | elf::SHF_EXECINSTR } else { elf::SHF_ALLOC };
        table.push(SectionHeader64 {
            sh_name: word(names.len()),
            sh_type: U32::new(LE, if name == ".notes" { elf::SHT_NOTE } else { elf::SHT_PROGBITS }),
            sh_flags: U64::new(LE, flags),
            sh_addr: long(base.plus(start).0),
            sh_offset: long(IMAGE_OFFSET as u64 + start),
            sh_size: long(size),
            sh_addralign: long(4),
            ..blank
        });
        names.extend(name.bytes().chain([0]));
    }
    let table_at = size_of_val(&file) + size_of_val(&segment);
    let names_at = table_at + (table.len() + 1) * size_of_val(&blank);
    let (sh_offset, sh_size) = (long(names_at as u64), long(names.len() as u64));
    table.push(SectionHeader64 { sh_type: U32::new(LE, elf::SHT_STRTAB), sh_offset, sh_size, ..blank });

    (segment.p_type, segment.p_offset) = (U32::new(LE, elf::PT_LOAD), long(IMAGE_OFFSET as u64));
    (segment.p_vaddr, segment.p_filesz, segment.p_memsz) = (long(base.0), long(size), long(size));
    (file.e_ident.magic, file.e_ident.class) = (elf::ELFMAG, elf::ELFCLASS64);
    (file.e_ident.data, file.e_ident.version) = (elf::ELFDATA2LSB, elf::EV_CURRENT);
    (file.e_type, file.e_machine) =
        (U16::new(LE, elf::ET_EXEC), U16::new(LE, elf::Machine(facts.elf_machine)));
    (file.e_phoff, file.e_phentsize, file.e_phnum) =
        (long(size_of_val(&file) as u64), half(size_of_val(&segment)), half(1));
    (file.e_shoff, file.e_shentsize, file.e_shnum) =
        (long(table_at as u64), half(size_of_val(&blank)), half(table.len()));
    file.e_shstrndx = U16::new(LE, elf::SymbolSection(table.len() as u16 - 1));
    [pod::bytes_of(&file), pod::bytes_of(&segment), pod::bytes_of_slice(&table), &names].concat()
}
