//! How a change reads in the audit log.

use ferrymq_access::AuditRecord;
use ferrymq_model::Excerpt;
use tonic::Status;

pub(super) fn in_group(group: &str) -> String {
    if group.is_empty() { String::new() } else { format!(" in group {}", Excerpt::from(group)) }
}

/// Logs a failure by its message, and not by all of a status's fields.
pub(super) fn audited<T>(audit: AuditRecord, result: Result<T, Status>) -> Result<T, Status> {
    _ = audit.end(result.as_ref().map_err(Status::message));
    result
}
