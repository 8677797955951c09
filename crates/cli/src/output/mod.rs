//! Everything that a command prints.
//!
//! Results go to standard output. Notes, questions and progress go to standard error. Text that a client or a server
//! has written is escaped before it reaches a terminal.

mod answer;
pub mod escape;
mod format;
mod message;
mod terminal;

pub use answer::{DRY_RUN, Names, Output, complete, if_complete};
pub use format::{counted, diff, fields, notes, now_millis, or_dash, sections, time, titled};
pub use message::{MessageJson, preview};
pub use terminal::{Progress, confirm, note, print, print_json, write};
