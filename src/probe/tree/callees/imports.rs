//! Finds the function that a call reaches, in its own file or in the one that the loader picks.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::Arc;

use rustc_hash::FxHashSet;

use super::{Callee, Callees};
use crate::base::address::LinkAddress;
use crate::binary::{Binary, Function, Role};
use crate::formats::symbols::SymbolKind;
use crate::lang::display_name;
use crate::probe::resolve::needed_libraries;

/// The most files in which a program's imports are looked for.
const MAX_LIBRARIES: usize = 256;

/// The files of a program, in the order in which ld.so searches them: breadth first from the
/// program itself. Each is opened only when a search gets that far.
#[derive(Default)]
pub(super) struct Scope<'a> {
    opened: Vec<Arc<Binary<'a>>>,
    pending: VecDeque<PathBuf>,
    seen: FxHashSet<PathBuf>,
}

impl<'a> Scope<'a> {
    fn get(&mut self, main: &Arc<Binary<'a>>, index: usize) -> Option<Arc<Binary<'a>>> {
        let store = main.elf.as_ref()?.store;
        if self.opened.is_empty() {
            self.add(main.clone());
        }

        // A library that cannot be read may define any name, so the search ends there.
        while self.opened.len() <= index {
            let library = Binary::open(store, &main.locator, self.pending.front()?).ok()?;
            self.pending.pop_front();
            self.add(Arc::new(library));
        }
        Some(self.opened[index].clone())
    }

    fn add(&mut self, file: Arc<Binary<'a>>) {
        let needed = file.elf.iter().flat_map(|elf| needed_libraries(&file, elf));
        self.pending
            .extend(needed.filter(|path| self.seen.insert(path.clone())));

        self.opened.push(file);
    }
}

impl<'a> Callees<'_, 'a> {
    /// The function that a branch to an address enters.
    pub(super) fn callee_at(&self, binary: &Arc<Binary<'a>>, address: LinkAddress) -> Callee<'a> {
        let Some(function) = binary.function_at(address) else {
            return Callee::named(address.to_string());
        };

        let name = match function.symbol {
            Some(symbol) => display_name(symbol.name).into(),
            None => address.to_string(),
        };

        // A stub's code is not the callee's, and the middle of some assembly has no known type.
        if binary.stub_at(address).is_some() {
            return Callee::named(name);
        }
        if address
            > binary
                .common_entry(&function)
                .plus(landing_pad(binary, &function))
        {
            return Callee::named(function.place(address));
        }

        Callee {
            name,
            result: self.result_of(binary, &function),
            body: Some((binary.clone(), function)),
            is_imported: false,
        }
    }

    /// The function that `binary` gets when it imports a name.
    pub(super) fn imported(&self, binary: &Arc<Binary<'a>>, name: &str) -> Callee<'a> {
        let definition = match binary.role {
            Role::Program => self.library_definition(binary, name),
            Role::Kernel | Role::Module(_) => self.kernel_definition(name),
        };

        // The caller's name for it is the one that the user knows, among all its aliases.
        let name = display_name(name).into();
        match definition {
            Some((file, address)) => Callee {
                name,
                is_imported: binary.role == Role::Program,
                ..self.callee_at(&file, address)
            },
            None => Callee::named(name),
        }
    }

    /// Looks in the kernel, and then in the loaded modules.
    fn kernel_definition(&self, name: &str) -> Option<(Arc<Binary<'a>>, LinkAddress)> {
        let exported_by = |file: &Arc<Binary<'a>>| {
            let named = file.symbols().named(name);
            let symbol = match named[..] {
                [only] if file.role != Role::Kernel || only.is_global => only,
                _ => named.into_iter().find(|symbol| symbol.is_global)?,
            };
            symbol.is_code().then(|| (file.clone(), symbol.address))
        };

        if let Some(found) = self.kernel().and_then(exported_by) {
            return Some(found);
        }

        let modules = self.target.binaries(None, Some(name)).ok()?;
        let mut definitions = modules.iter().filter_map(exported_by);
        match (definitions.next(), definitions.next()) {
            (only, None) => only,
            _ => None,
        }
    }

    /// Returns `None` for an IFUNC, and for a name whose versions are different functions.
    fn library_definition(
        &self,
        importer: &Arc<Binary<'a>>,
        name: &str,
    ) -> Option<(Arc<Binary<'a>>, LinkAddress)> {
        // A stub may also lead to a function of its own file that is not exported.
        let dynamic = importer.elf.as_ref()?.dynamic();
        let is_dynamic = dynamic
            .symbols
            .iter()
            .any(|each| each.symbol.is_named(name));
        let file = if is_dynamic {
            self.first_exporter(name)?
        } else {
            importer.clone()
        };

        let mut addresses = exports(&file, name);
        if !is_dynamic {
            addresses.extend(file.symbols().named(name).iter().map(|each| each.address));
        }
        let address = *addresses.first()?;

        let is_ifunc = (file.symbols().at(address)).any(|symbol| symbol.kind == SymbolKind::Ifunc);
        let is_one_function = addresses.iter().all(|&other| other == address);
        (is_one_function && !is_ifunc).then_some((file, address))
    }

    fn first_exporter(&self, name: &str) -> Option<Arc<Binary<'a>>> {
        let mut scope = self.scope.borrow_mut();

        (0..MAX_LIBRARIES)
            .map_while(|index| scope.get(&self.target.main, index))
            .find(|file| !exports(file, name).is_empty())
    }
}

/// The address of each version of a name that a file exports.
fn exports(file: &Binary<'_>, name: &str) -> Vec<LinkAddress> {
    let symbols = file.elf.iter().flat_map(|elf| &elf.dynamic().symbols);

    symbols
        .filter(|each| each.symbol.is_defined && each.symbol.is_named(name))
        .map(|each| each.symbol.address)
        .collect()
}

/// A direct call may skip the landing pad at a function's start.
fn landing_pad<'a>(binary: &Binary<'a>, function: &Function<'a>) -> u64 {
    let code = binary.code_of(function).unwrap_or_default();
    binary.arch.landing_pad(code).into()
}
