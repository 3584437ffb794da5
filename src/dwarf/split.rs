//! Split DWARF: the `.dwo` files and `.dwp` packages that hold what a skeleton unit lacks.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::units::Unit;
use super::{Dwarf, Sections};
use crate::bytes::{Reader, reader};
use crate::elf::Elf;

fn split_section<'a>(elf: &Elf<'a>, id: gimli::SectionId) -> Result<Reader<'a>, gimli::Error> {
    Ok(reader(id.dwo_name().and_then(|name| elf.section_data(name).ok()).unwrap_or_default()))
}

impl<'a> Dwarf<'a> {
    /// Swaps a skeleton unit for the full one, where that can be found.
    pub(super) fn with_split_part(&self, skeleton: Unit<'a>) -> Unit<'a> {
        let Some(id) = skeleton.inner.dwo_id else { return skeleton };
        let name =
            skeleton.inner.dwo_name().ok().flatten().and_then(|name| skeleton.gimli().attr_string(name).ok());
        let name = Path::new(self.store.text(name.map_or(&[], |name| name.slice())));
        let directory =
            Path::new(self.store.text(skeleton.inner.comp_dir.map_or(&[], |directory| directory.slice())));
        let beside = self.path.with_file_name("");
        let paths = [
            self.locator.root.host_path(&directory.join(name)),
            beside.join(name.strip_prefix("/").unwrap_or(name)),
            beside.join(name.file_name().unwrap_or_default()),
        ];
        let packaged = self.package().and_then(|package| package.find_cu(id, &self.sections).ok()?);
        let found = packaged
            .into_iter()
            .chain(paths.iter().filter_map(|path| self.split_file(path)))
            .find_map(|sections| {
                let mut units =
                    sections.units().map_while(Result::ok).filter_map(|header| sections.unit(header).ok());
                let unit = units.find(|unit| unit.dwo_id == Some(id))?;
                Some((sections, unit))
            });
        let Some((sections, mut inner)) = found else {
            self.missing_split_file.get_or_init(|| paths[0].display().to_string());
            return skeleton;
        };
        inner.copy_relocated_attributes(&skeleton.inner);
        let unit = Unit::new(skeleton.id, Arc::new(sections), inner);
        Unit { skeleton: Some(Box::new(skeleton)), ..unit }
    }

    fn split_file(&self, path: &Path) -> Option<Sections<'a>> {
        let elf = Elf::open(self.store, path)?;
        let mut sections = Sections::load(|id| split_section(&elf, id)).ok()?;
        sections.make_dwo(&self.sections);
        Some(sections)
    }

    fn package(&self) -> Option<&gimli::DwarfPackage<Reader<'a>>> {
        let load = || {
            let mut path = self.path.clone().into_os_string();
            path.push(".dwp");
            let elf = Elf::open(self.store, &PathBuf::from(path))?;
            gimli::DwarfPackage::load(|id| split_section(&elf, id), reader(&[])).ok()
        };
        self.package.get_or_init(load).as_ref()
    }
}
