//! Finds a name for a site that the kernel will resolve to that very address.

use crate::base::address::FileOffset;
use crate::base::finding::{Code, Finding};
use crate::event::{AttachPoint, Fingerprint, Mechanism, legal_group};
use crate::formats::symbols::Symbol;
use crate::lang::Piece;
use crate::probe::resolve::{Route, Site};
use crate::probe::spec::Trigger;
use crate::target::{Role, Target};

fn unaddressable(message: String) -> Finding {
    Finding::error(Code::Unaddressable, message)
}

pub(super) fn attach_point<'a>(
    target: &Target<'a>,
    site: &Site<'a>,
    trigger: Trigger,
) -> Result<AttachPoint, Finding> {
    match site.binary.mechanism {
        Mechanism::Kprobe => in_kernel(target, site, trigger),
        Mechanism::Uprobe => in_program(site),
    }
}

fn in_program(site: &Site<'_>) -> Result<AttachPoint, Finding> {
    let file_offset = |address| {
        let offset = site.binary.elf.as_ref().and_then(|elf| elf.file_offset(address));
        offset.ok_or_else(|| unaddressable(format!("{address} is in no part of the file that gets loaded")))
    };
    let semaphore = match &site.route {
        Route::SdtMarker(marker) => marker
            .semaphore
            .map(|address| Ok((file_offset(address)?, marker.provider.into(), marker.name.into())))
            .transpose()?,
        _ => None,
    };
    if semaphore.as_ref().is_some_and(|(offset, ..)| offset.0 % 2 != 0) {
        return Err(unaddressable(
            "the marker's semaphore is not aligned, so the kernel cannot raise it".into(),
        ));
    }
    Ok(AttachPoint::File {
        path: site.binary.path.clone(),
        offset: file_offset(site.address)?,
        address: site.address,
        semaphore,
    })
}

fn in_kernel<'a>(target: &Target<'a>, site: &Site<'a>, trigger: Trigger) -> Result<AttachPoint, Finding> {
    let binary = &site.binary;
    let from = |symbol: &Symbol<'a>, is_anchor| AttachPoint::Symbol {
        module: binary.module().map(String::from),
        symbol: symbol.name.into(),
        offset: site.address.since(symbol.address),
        is_anchor,
    };
    if binary
        .module()
        .is_some_and(|name| !name.chars().all(crate::base::text::is_identifier_char) || name.is_empty())
    {
        return Err(unaddressable("tracefs cannot spell this module's name".into()));
    }
    // The kernel reads the offset as 32 bits.
    let is_near = |symbol: &Symbol<'a>| u32::try_from(site.address.since(symbol.address)).is_ok();
    let is_usable = |symbol: &&Symbol<'a>| is_near(symbol) && target.is_unique(binary, symbol);
    let own = site.function.as_ref().and_then(|function| function.symbol);
    let kernel_moves_it = binary.facts().kernel.assumed_local_entry.is_some()
        && own.is_some_and(|symbol| symbol.address == site.address);
    if (!kernel_moves_it || site.lets_kernel_move_it(target, trigger))
        && let Some(symbol) = own.as_ref().filter(is_usable)
    {
        return Ok(from(symbol, false));
    }
    let name = own.map_or_else(|| site.address.to_string(), |symbol| symbol.name.into());
    if binary.addresses_are_hidden {
        return Err(unaddressable(format!(
            "{name} can be named only by its distance from another symbol, and the addresses are hidden; run as root"
        )));
    }
    let section = binary.elf.as_ref().and_then(|elf| elf.code_range_at(site.address));
    let anchor = match binary.role {
        Role::Module(_) => {
            let earlier = binary.symbols().up_to(site.address.shifted(-1));
            let same_section = earlier
                .take_while(|symbol| section.as_ref().is_none_or(|range| range.contains(&symbol.address)));
            same_section.filter(|symbol| symbol.piece() != Piece::Prefix).find(is_usable)
        }
        _ => ["_text", "_stext"]
            .into_iter()
            .find_map(|name| binary.symbols().named(name).into_iter().find(is_usable)),
    };
    anchor.map(|symbol| from(symbol, true)).ok_or_else(|| {
            let missing = if binary.module().is_some() { "no earlier symbol of its section is unique" } else { "it is not within reach of _text" };
            unaddressable(format!("the kernel would not find this place by the name {name}, and {missing}; probe another offset or a caller"))
        })
}

/// What a script checks on the other machine. A path loses its sysroot, which that machine does not have.
pub(super) fn fingerprint(
    target: &Target<'_>,
    site: &Site<'_>,
    place: &mut AttachPoint,
) -> Result<Fingerprint, Finding> {
    const CODE_BYTES: usize = 256;
    let (binary, module) = (&site.binary, site.binary.module());
    let build_id = binary.elf.as_ref().and_then(|elf| elf.build_id());
    let (AttachPoint::File { path, offset, .. }, Some(elf)) = (place, &binary.elf) else {
        let build_id = build_id.map(Vec::from).or_else(|| target.live()?.build_id(module));
        let lacking = || {
            unaddressable(
                "a script checks the build id, and this file has none; name the kernel's image".into(),
            )
        };
        return Ok(Fingerprint::Notes {
            module: module.map(String::from),
            build_id: build_id.ok_or_else(lacking)?,
        });
    };
    *path = binary.locator.root.inner_path(path);
    let of_id = build_id.and_then(|id| Some((FileOffset(memchr::memmem::find(elf.data, id)? as u64), id)));
    let of_code = || {
        (*offset, elf.bytes_from(site.address).map_or(&[][..], |code| &code[..code.len().min(CODE_BYTES)]))
    };
    let (offset, bytes) = of_id.unwrap_or_else(of_code);
    Ok(Fingerprint::Bytes { path: path.clone(), offset, bytes: bytes.into() })
}

/// The group of an event whose spec names none.
pub(super) fn default_group(site: &Site<'_>) -> String {
    legal_group(&match (&site.route, site.binary.mechanism) {
        (Route::SdtMarker(marker), _) => format!("sdt_{}", marker.provider),
        (_, Mechanism::Kprobe) => "probe".into(),
        (_, Mechanism::Uprobe) => {
            format!("probe_{}", site.binary.file_name().split('.').next().unwrap_or_default())
        }
    })
}
