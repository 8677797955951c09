//! The commands of the `ferrymq` binary.
//!
//! `commands` has a module for each of them. The other modules hold what several commands share, and know of none.

mod address;
mod bench;
mod commands;
mod connection;
mod help;
mod logging;
mod node_flags;
mod noun;
mod offline;
mod offset_spec;
mod output;

mod process;

use std::process::ExitCode;

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    logging::abort_on_panic();
    let command = commands::parse();
    match process::run(command.starts_nodes(), command.run()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            logging::fatal(&error);
            ExitCode::FAILURE
        }
    }
}
