//! What is shown of a call's tree and of its steps.
//!
//! `cause` finds the call that an error comes from, `folding` merges what repeats, and `text`
//! prints the result. A line has only a short tag for what could not be seen. `advice` collects
//! the explanations of those tags over a whole trace, and the functions that are worth a trace of
//! their own. `view` cuts a saved tree down to what a replay asks for.

mod advice;
mod cause;
mod folding;
mod text;
mod unseen;
mod view;

pub use advice::{Advice, Lead};
pub(super) use text::write_call;
pub(super) use unseen::{in_words, is_inexact};
pub use view::{Lack, View};
