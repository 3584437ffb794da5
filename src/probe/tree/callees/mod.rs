//! What a function calls: each call and tail call, where to see it, and where it leads.
//!
//! A call is seen in its caller, so a [`CallSite`] has addresses in the caller only. None of them
//! has been checked yet. What the source does not show as a call, such as an fentry site or a
//! return thunk, is left out.
//!
//! - `sites` finds the calls. `static_calls` and `imports` say where some of them lead.
//! - `starts` says where to see a call that takes no probe itself.
//! - `results` gives the types of results.
//! - `candidates` guesses the targets of a pointer. `origin` finds the loads that fetched it,
//!   `pointer_types` turns those into a type, and `index` finds the functions of that type.

mod candidates;
mod imports;
mod index;
mod origin;
mod pointer_types;
mod results;
mod sites;
mod starts;
mod static_calls;
#[cfg(test)]
mod tests;

use std::cell::{OnceCell, RefCell};
use std::ops::Range;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::arch::BranchCondition;
use crate::base::address::LinkAddress;
use crate::binary::{Binary, Function, Target};
use crate::event::{Fetch, ResultType};

/// All the calls of one function.
pub(crate) struct FoundCalls<'a> {
    pub(crate) sites: Vec<CallSite<'a>>,
    /// Its main body, and then its cold parts.
    pub(crate) parts: Vec<Range<LinkAddress>>,
    /// Whether it runs on into the code after it, which may make more calls.
    pub(crate) runs_on: bool,
    /// Whether it surely calls nothing. A call that the kernel patches counts, but has no site.
    pub(crate) is_leaf: bool,
}

/// One instruction that calls a function, or jumps to one.
#[derive(Clone)]
pub(crate) struct CallSite<'a> {
    /// The instruction itself. It may be in a cold part.
    pub(crate) address: LinkAddress,
    /// Where to see the call begin. That is `address`, unless it takes no probe and other
    /// instructions can stand in for it. Then exactly one of those runs just before each call.
    pub(crate) seen_at: Vec<CallStart>,
    pub(crate) after: After,
    /// Whether it may be a jump within the function, and no probe can tell.
    pub(crate) may_stay_inside: bool,
    pub(crate) target: CallTarget<'a>,
}

/// An instruction at which a probe sees that a call is being made.
#[derive(Clone)]
pub(crate) struct CallStart {
    pub(crate) address: LinkAddress,
    /// For a conditional branch, when it leads to the callee.
    pub(crate) condition: Option<BranchCondition>,
    /// How far it lowers the stack pointer before the call.
    pub(crate) frame_size: i64,
}

impl CallStart {
    fn at(address: LinkAddress) -> Self {
        Self {
            address,
            condition: None,
            frame_size: 0,
        }
    }
}

/// What follows a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum After {
    /// It returns to this instruction, where the result register has its result. Other paths may
    /// lead there too.
    Returns(LinkAddress),
    /// It is a tail call, which ends when its caller does.
    Tail,
    /// It never returns.
    Never,
}

#[derive(Clone)]
pub(crate) enum CallTarget<'a> {
    Known(Callee<'a>),
    /// A call through a pointer, or a static call. [`Callees::candidates`] has its likely targets.
    Pointer {
        /// How a probe at any address of `seen_at` gets the target's run-time address, if it can.
        fetch: Option<Fetch>,
    },
}

/// A function that is called.
#[derive(Clone)]
pub(crate) struct Callee<'a> {
    /// Its name for people to read.
    pub(crate) name: String,
    /// Its code, unless that is not at hand. It may be in another module or library.
    pub(crate) body: Option<(Arc<Binary<'a>>, Function<'a>)>,
    /// Whether a program's loader picks it by its name, and so may pick another.
    pub(crate) is_imported: bool,
    /// `None` if it returns nothing that can be shown.
    pub(crate) result: Option<ResultType>,
}

impl Callee<'_> {
    /// A function of which only the name is known.
    fn named(name: String) -> Self {
        Self {
            name,
            body: None,
            is_imported: false,
            result: None,
        }
    }
}

/// What the types say about a call through a pointer.
#[derive(Clone, Default)]
pub(crate) struct Candidates<'a> {
    /// The functions that it may call. It may call others too. The list is empty if the pointer's
    /// type is unknown, or if too many functions have that type.
    pub(crate) functions: Vec<Callee<'a>>,
    /// The result of whichever function it calls.
    pub(crate) result: Option<ResultType>,
}

/// Finds the calls of a target's functions. It keeps its indexes, so make one for a whole tree.
pub(crate) struct Callees<'t, 'a> {
    target: &'t Target<'a>,
    /// The libraries in which a program's imports are looked for.
    scope: RefCell<imports::Scope<'a>>,
    is_built_by_gcc: OnceCell<bool>,
    indexes: RefCell<FxHashMap<FileKey<'a>, Rc<index::Index<'a>>>>,
}

/// The path of a binary and, since one symbol list has many, the name of its module.
type FileKey<'a> = (PathBuf, Option<&'a str>);

impl<'t, 'a> Callees<'t, 'a> {
    pub(crate) fn new(target: &'t Target<'a>) -> Self {
        Self {
            target,
            scope: RefCell::default(),
            is_built_by_gcc: OnceCell::new(),
            indexes: RefCell::default(),
        }
    }

    /// Roughly how many places call a function directly, counted up to `limit`. It is `None` in a program,
    /// whose callers cannot all be found.
    pub(crate) fn caller_count(
        &self,
        binary: &Binary<'a>,
        function: &Function<'a>,
        limit: usize,
    ) -> Option<usize> {
        Some(binary.possible_calls_of(function)?.len().min(limit))
    }
}
