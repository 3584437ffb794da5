//! Unpacks the files that kernels are shipped in, and reads a kernel's release from its image.
//!
//! The containers can nest. A unified kernel image (UKI) holds a boot image. An x86 bzImage holds a
//! compressed ELF file. An EFI zboot image holds a compressed raw image, such as arm64's `Image`.

use memchr::memmem;

use super::raw_image;
use crate::base::bytes::{slice_at, string_at, u32_at};
use crate::base::compress::Compression;
use crate::formats::elf::Elf;
use crate::formats::pe;

/// The setup header of a bzImage; see Documentation/arch/x86/boot.rst.
mod bzimage {
    pub const MAGIC: &[u8] = b"HdrS";
    pub const SECTOR_SIZE: u64 = 512;

    pub const SETUP_SECTORS_AT: usize = 0x1f1;
    pub const MAGIC_AT: usize = 0x202;
    pub const PAYLOAD_OFFSET_AT: usize = 0x248;
    pub const PAYLOAD_LENGTH_AT: usize = 0x24c;
}

/// The header of an EFI zboot image; see drivers/firmware/efi/libstub/zboot-header.S.
mod zboot {
    pub const MAGIC: &[u8] = b"MZ\0\0zimg";

    pub const PAYLOAD_OFFSET_AT: usize = 8;
    pub const PAYLOAD_LENGTH_AT: usize = 12;
}

const UNKNOWN_COMPRESSION: &str =
    "its compression is not gzip, xz, zstd or lz4; use the kernel's vmlinux or System.map";

fn is_bzimage(bytes: &[u8]) -> bool {
    bytes
        .get(bzimage::MAGIC_AT..)
        .is_some_and(|rest| rest.starts_with(bzimage::MAGIC))
}

fn is_zboot(bytes: &[u8]) -> bool {
    bytes.starts_with(zboot::MAGIC)
}

/// Whether a file is one that [`unpack_boot_image`] takes.
pub(crate) fn is_boot_image(bytes: &[u8]) -> bool {
    is_bzimage(bytes) || is_zboot(bytes) || raw_image::identify(bytes).is_some()
}

/// The boot image inside a unified kernel image, which is an EFI program with a `.linux` section.
///
/// Any other file is returned as it is. An error is the rest of a sentence that starts with the
/// file's name.
pub(crate) fn without_unified_image(file: &[u8]) -> Result<&[u8], String> {
    // A kernel with an EFI stub is a PE file itself.
    if is_boot_image(file) || !pe::is_pe(file) {
        return Ok(file);
    }

    match pe::section(file, ".linux") {
        Ok(Some(image)) => Ok(image),
        Ok(None) => {
            Err("is an EFI or Windows program with no kernel in it; name the kernel's image".into())
        }
        Err(why) => Err(format!(
            "is a truncated or damaged PE file ({why}); copy or build it again"
        )),
    }
}

/// Unpacks one layer of a boot image.
///
/// The result is an ELF file, except that an EFI zboot image gives a raw image, which must be
/// unpacked in turn.
pub(crate) fn unpack_boot_image(bytes: &[u8]) -> Result<Vec<u8>, String> {
    if let Some((facts, layout)) = raw_image::identify(bytes) {
        return raw_image::to_elf(facts, layout, bytes);
    }

    let payload = if is_zboot(bytes) {
        zboot_payload(bytes)
    } else {
        bzimage_payload(bytes)
    };
    let payload = payload.ok_or("it is truncated")?;
    let compression = Compression::detect(payload).ok_or(UNKNOWN_COMPRESSION)?;

    // The last word of a bzImage's payload is its expanded size, which mkpiggy reads. Knowing the
    // size makes expansion faster. But nothing checks it at boot, so in a repacked image it may be
    // wrong, and a failure here is not yet an error.
    if is_bzimage(bytes)
        && let Some(&size) = payload.last_chunk()
        && let Ok(expanded) = compression.expand(payload, Some(u32::from_le_bytes(size).into()))
    {
        return Ok(expanded);
    }

    compression.expand(payload, None)
}

fn zboot_payload(bytes: &[u8]) -> Option<&[u8]> {
    let offset = u32_at(bytes, zboot::PAYLOAD_OFFSET_AT)?;
    let length = u32_at(bytes, zboot::PAYLOAD_LENGTH_AT)?;

    slice_at(bytes, offset.into(), length.into())
}

fn bzimage_payload(bytes: &[u8]) -> Option<&[u8]> {
    let setup_sectors = *bytes.get(bzimage::SETUP_SECTORS_AT)?;
    let offset = u32_at(bytes, bzimage::PAYLOAD_OFFSET_AT)?;
    let length = u32_at(bytes, bzimage::PAYLOAD_LENGTH_AT)?;

    // The offset counts from the end of the boot sector and the setup sectors.
    let setup_size = (1 + u64::from(setup_sectors)) * bzimage::SECTOR_SIZE;
    slice_at(bytes, setup_size + u64::from(offset), length.into())
}

/// The value of a key in a module's `.modinfo`, which is a list of `key=value` strings.
/// If the section cannot be read the value is unknown, as it is if the key is missing.
pub(crate) fn module_info<'a>(elf: &Elf<'a>, key: &str) -> Option<&'a str> {
    let section = elf.section_data(".modinfo").ok()?;
    let value = section
        .split(|&byte| byte == 0)
        .find_map(|entry| entry.strip_prefix(key.as_bytes())?.strip_prefix(b"="))?;

    Some(elf.store.text(value))
}

/// The bytes in which to look for a kernel's constants. That is its `.rodata`, or the whole image
/// if it has no such section that can be read.
pub(crate) fn constants<'a>(elf: &Elf<'a>) -> &'a [u8] {
    match elf.section_data(".rodata") {
        Ok(rodata) if !rodata.is_empty() => rodata,
        _ => elf.data,
    }
}

/// The text of each banner in a kernel, from the release that follows `Linux version `.
///
/// There can be more than one. From Linux 6.1 an image also holds a draft of its banner, which has
/// no build number.
pub(crate) fn banners<'a>(elf: &Elf<'a>) -> impl Iterator<Item = &'a str> {
    const BANNER_START: &[u8] = b"Linux version ";

    let constants = constants(elf);
    let store = elf.store;

    memmem::find_iter(constants, BANNER_START)
        .filter_map(|at| string_at(constants, at + BANNER_START.len()))
        .filter(|text| text.first().is_some_and(u8::is_ascii_digit))
        .map(|text| store.text(text))
}

/// Whether a kernel's banner says that GCC built it.
pub(crate) fn is_built_by_gcc(elf: &Elf<'_>) -> bool {
    let names_gcc = |banner: &str| banner.contains("gcc") && !banner.contains("clang");
    banners(elf).next().is_some_and(names_gcc)
}

/// What `uname -r` prints for a kernel, or for the kernel that a module was built for.
pub(crate) fn release<'a>(elf: &Elf<'a>) -> Option<&'a str> {
    let text = if elf.is_relocatable {
        module_info(elf, "vermagic")?
    } else {
        banners(elf).next()?
    };
    let release = text.split(' ').next()?;

    // The release is used in paths, and must not lead to another directory.
    if release.contains('/') {
        return None;
    }
    Some(release)
}
