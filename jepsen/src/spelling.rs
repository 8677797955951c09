//! Gives the command line and the reports one spelling of each workload, fault and anomaly.

use std::fmt;

use clap::ValueEnum;

/// Writes a value as it is given on the command line.
pub fn spell(value: &impl ValueEnum, out: &mut fmt::Formatter<'_>) -> fmt::Result {
    out.pad(value.to_possible_value().expect("no variant is skipped").get_name())
}
