//! What marks a call that one node forwards to another over the peer port.
//!
//! The first node has authorized the caller, so the second takes the call as a node's own. That is only sound if both
//! go by the same users, so a forwarded call says which users those were.

use ferrymq_access::Caller;
use ferrymq_proto::document::Heading;
use tonic::metadata::MetadataValue;
use tonic::{Request, Status};

/// The header that holds the version, the lineage and the home of the users, with spaces between them.
const USERS_HEADER: &str = "x-ferrymq-users-bin";
/// What a group answers to a node whose users have another lineage. The diagnosis recognizes this text.
pub const FOREIGN_USERS: &str = "it has users of its own; see `ferrymq doctor`";

/// The extension of a request that has been forwarded, and must go no further.
#[derive(Clone, Copy)]
pub struct Forwarded;

/// The interceptor of the peer port, whose handshake has shown that the caller is a node.
pub fn accept(mut request: Request<()>) -> Result<Request<()>, Status> {
    request.extensions_mut().insert(Caller::NODE);
    request.extensions_mut().insert(Forwarded);
    Ok(request)
}

pub fn request<Q>(message: Q, checked_by: Option<Heading>) -> Request<Q> {
    let mut request = Request::new(message);
    if let Some(Heading { lineage, home, version }) = checked_by {
        let text = format!("{version} {} {home}", lineage.unwrap_or_default());
        request.metadata_mut().insert_bin(USERS_HEADER, MetadataValue::from_bytes(text.as_bytes()));
    }
    request
}

/// The users by which the first node has checked the caller. A release that knows nothing of lineages does not say.
pub fn checked_by<Q>(request: &Request<Q>) -> Option<Heading> {
    let bytes = request.metadata().get_bin(USERS_HEADER)?.to_bytes().ok()?;
    let (version, rest) = str::from_utf8(&bytes).ok()?.split_once(' ')?;
    let (lineage, home) = rest.split_once(' ')?;
    let lineage = Some(lineage.to_owned()).filter(|lineage| !lineage.is_empty());
    Some(Heading { lineage, home: home.to_owned(), version: version.parse().ok()? })
}
