//! The variables that a site can see, from DWARF or else from BTF.
//!
//! A site in inlined code lies in several functions at once, and each of them is a scope. BTF has
//! only the parameters of real functions, and can place them only at the entry.

use super::convention::Structs;
use super::naming::Candidate;
use super::object::{Object, Path, Space};
use super::placement::{Owner, Placed};
use super::{Fetcher, Reason, left_out, unavailable};
use crate::Remedy;
use crate::base::finding::{Code, Finding};
use crate::binary::NEEDS_KERNEL_BTF;
use crate::debuginfo::dwarf::{DieRef, Dwarf, FunctionFacts, Location, StatementChoice};
use crate::event::Field;
use crate::formats::types::{Signature, Types};
use crate::lang::{Compiler, Piece, source_name};
use crate::probe::resolve::{self, Route};

/// A variable that is in scope at a site.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct VisibleVariable {
    /// Its name.
    pub name: String,
    /// Its type, as C writes it.
    pub type_name: String,
    /// Whether it is a parameter, as against a local.
    pub is_parameter: bool,
    /// Where it is, in the kernel's language of fetches; or why it cannot be fetched.
    pub location: Result<String, String>,
}

/// Which of a function's variables an argument stands for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum VariableSet {
    /// `$params`
    Parameters,
    /// `$vars`
    ParametersAndLocals,
}

/// The variables of one function.
type Scope<'s, 'a> = Vec<Placed<'s, 'a>>;

impl<'s, 'a> Fetcher<'s, 'a> {
    /// The variables of each function that the site is in. The function that the spec means comes
    /// first, and there is always one.
    pub(super) fn scopes(&self) -> Result<Vec<Scope<'s, 'a>>, Finding> {
        let mut scopes = match self.scopes_from_dwarf() {
            Ok(scopes) => scopes,
            // The DWARF shows that the variables are not here, so BTF would be wrong too.
            Err(why) if why.code == Code::Variable => return Err(why),
            Err(no_dwarf) => vec![self.scope_from_btf(no_dwarf)?],
        };

        if let Some(own) = scopes.first_mut()
            && let Some(parameters) = self.syscall_parameters(own)
        {
            own.extend(parameters);
        }
        Ok(scopes)
    }

    fn scopes_from_dwarf(&self) -> Result<Vec<Scope<'s, 'a>>, Finding> {
        let dwarf = self.binary.dwarf().map_err(Finding::clone)?;
        let functions = self.functions_in_scope(dwarf)?.into_iter();

        Ok(functions
            .map(|function| self.variables_of(dwarf, function))
            .collect())
    }

    /// The functions whose variables the site can see, in the order of `scopes`. It is never empty.
    pub(super) fn functions_in_scope(&self, dwarf: &Dwarf<'a>) -> Result<Vec<DieRef>, Finding> {
        if self.site.has_others_variables() {
            return Err(unavailable(
                "this function was folded into another, and the debug info has only that one's \
                 variables; fetch its registers",
            ));
        }

        if let Route::Inlined(function)
        | Route::Line {
            function: Some(function),
            ..
        } = self.site.route
        {
            return Ok(vec![function]);
        }

        let mut functions = dwarf.functions_at(self.site.address);
        if functions.is_empty() {
            let name = match self.site.holder() {
                Some(function) => function.name(),
                None => self.site.address.to_string(),
            };
            return Err(resolve::undescribed(self.binary, &name));
        }

        match self.site.route {
            Route::Line { .. } => {
                return Err(unavailable(
                    "no code of this line's function is left here, so its variables are gone; \
                     try a line nearby",
                ));
            }
            // The user did not ask for whatever happens to be inlined at a function's first byte.
            Route::Function | Route::IfuncImplementation => functions.truncate(1),
            _ => {}
        }
        Ok(functions)
    }

    /// Places each variable that the DWARF has for one function at the site.
    fn variables_of(&self, dwarf: &'s Dwarf<'a>, function: DieRef) -> Scope<'s, 'a> {
        let address = self.site.address;
        let facts = self.binary.function_facts(function, address);
        let is_llvm = facts
            .as_ref()
            .is_some_and(FunctionFacts::is_optimised_by_llvm);
        let is_gcc = facts
            .as_ref()
            .is_some_and(|facts| facts.compiler == Compiler::Gcc && facts.is_optimised);
        let is_inlined = dwarf.functions_at(address).first() != Some(&function);
        let is_real_entry = !is_inlined && self.is_at_entry();

        let statement = StatementChoice {
            at_start: is_real_entry || matches!(self.site.route, Route::Inlined(_)),
            view: match self.site.route {
                Route::Line { view, .. } => view,
                _ => None,
            },
        };
        let addresses = match (is_llvm, is_inlined) {
            (true, false) => self.same_state_as_site(),
            (true, true) => self.through_landing_pad(),
            (false, _) => address..=address,
        };
        let variables = dwarf.variables(function, addresses, statement);

        let mut placed = match facts {
            Some(facts) if is_llvm && is_real_entry => {
                self.place_at_llvm_entry(dwarf, function, facts, variables)
            }
            facts => {
                let owner = facts.as_ref().map(|facts| Owner { facts, is_inlined });
                let place = |variable| self.place(dwarf, owner, variable);
                variables.into_iter().map(place).collect()
            }
        };

        if !is_inlined {
            placed.extend(self.go_results(dwarf, function));
        }
        if is_gcc && !is_real_entry {
            self.doubt_split_sums(dwarf, &mut placed);
        }
        self.doubt_parameters(function, &mut placed);
        placed
    }

    /// The function's parameters from BTF. `no_dwarf` says why the DWARF could not give them.
    fn scope_from_btf(&self, no_dwarf: Finding) -> Result<Scope<'s, 'a>, Finding> {
        if self.target.btf(self.binary).get().is_none() {
            return Err(self.with_btf_problem(no_dwarf));
        }
        let Some((types, signature)) = self.btf_signature() else {
            return Err(no_dwarf.reworded(format!(
                "BTF does not tell this function from others, or lacks it, and {}",
                no_dwarf.cause()
            )));
        };

        let mut scope = Vec::new();
        for (index, &(name, ty)) in signature.parameters.iter().enumerate() {
            let location = if self.is_at_entry() {
                self.by_convention(types, &signature, index, Structs::AsInC)
            } else {
                Err(
                    "BTF gives parameters only at a function's entry; install the debug vmlinux"
                        .into(),
                )
            };
            scope.push(Placed {
                types,
                name,
                ty,
                is_parameter: true,
                location,
                doubt: self.doubt_about_btf(),
            });
        }
        Ok(scope)
    }

    /// The function's signature from BTF. BTF has no addresses, so the name must have just one
    /// signature and one symbol.
    pub(super) fn btf_signature(&self) -> Option<(&'s dyn Types<'a>, Signature<'a>)> {
        let btf = self.target.btf(self.binary).get()?;
        let symbol = self.site.holder()?.symbol?;

        let mut signatures = btf.signatures(source_name(symbol.name));
        if signatures.len() != 1 || self.binary.symbols().named(symbol.name).len() != 1 {
            return None;
        }
        Some((btf, signatures.pop()?))
    }

    /// BTF has one prototype for a name. If the kernel has both `f` and `f.isra.0`, they may be two
    /// static functions from different files, and the prototype may be that of either.
    fn doubt_about_btf(&self) -> Option<Finding> {
        let own = self.site.holder()?.symbol?;
        let family = self.binary.symbols().family(own.name);
        let clone = family.into_iter().find(|other| {
            other.is_code() && other.address != own.address && other.piece() == Piece::Whole
        })?;

        Some(Finding::doubtful_value(format!(
            "BTF's prototype may be that of {}, if that is another function of the same name; \
             name the debug vmlinux",
            clone.name
        )))
    }

    /// Extends the finding that there is no DWARF, if there is BTF but it cannot be read.
    pub(super) fn with_btf_problem(&self, no_dwarf: Finding) -> Finding {
        let Some(why) = self.target.btf(self.binary).problem() else {
            return no_dwarf;
        };

        let finding = no_dwarf.reworded(format!(
            "the BTF table cannot be read, since {why}; and {}",
            no_dwarf.cause()
        ));
        if why == NEEDS_KERNEL_BTF {
            finding.with(Remedy::NameKernelFile)
        } else {
            finding
        }
    }

    /// The fields for `$params` or `$vars`. One that cannot be fetched is left out with a warning.
    pub(super) fn all_variables(&mut self, set: VariableSet) -> Result<Vec<Candidate>, Finding> {
        // A return probe's `$params` are entry values, and do not come this way.
        if self.is_return {
            return Err(unavailable(
                "locals are gone when the function has returned; fetch $params, or fetch them \
                 with %exit",
            ));
        }

        let mut fields = Vec::new();
        for variable in self.scopes()?.swap_remove(0) {
            if set == VariableSet::Parameters && !variable.is_parameter {
                continue;
            }

            match self.whole_variable(&variable) {
                Ok(field) => {
                    self.findings.extend(variable.doubt);
                    fields.push(Candidate::optional(field));
                }
                Err(why) => self.findings.push(left_out(variable.name, &why)),
            }
        }
        Ok(fields)
    }

    /// The field that shows a variable under its own name and type.
    fn whole_variable(&mut self, variable: &Placed<'s, 'a>) -> Result<Field, Reason> {
        let object = Object::new(variable.types, variable.ty, variable.location.clone()?);
        if let Some(slice) = self.slice_to_show(&object) {
            return self.length_of_slice(slice, variable.name);
        }

        let path = Path {
            root: object.unwrapped(),
            steps: Vec::new(),
        };
        let field = self.follow(path, Space::AsDeclared, None, variable.name)?;

        Ok(Field {
            name: Some(variable.name.into()),
            ..field
        })
    }

    /// Each variable of the function that the spec means, with its location or why it has none.
    pub(crate) fn visible_variables(mut self) -> Result<Vec<VisibleVariable>, Finding> {
        let mut visible = Vec::new();

        for variable in self.scopes()?.swap_remove(0) {
            let location = match variable.location {
                Ok(Location::Pieces(_)) => Ok("in several pieces; name a member".into()),
                Ok(location) => self.lower(&location).map(|fetch| fetch.to_string()),
                Err(why) => Err(why),
            };
            visible.push(VisibleVariable {
                name: variable.name.into(),
                type_name: variable.types.name(variable.ty),
                is_parameter: variable.is_parameter,
                location,
            });
        }
        Ok(visible)
    }
}
