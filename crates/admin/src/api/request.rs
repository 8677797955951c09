//! What every service reads from a request: who asks, how many it wants, and from where.

use crate::operator::Place;
use crate::status_of;
use ferrymq_access::{Caller, Resource};
use ferrymq_model::access::Actions;
use ferrymq_model::{QueueOffset, Timestamp};
use ferrymq_proto::admin as pb;
use ferrymq_proto::document::Heading;
use tonic::metadata::MetadataValue;
use tonic::{Request, Response, Status};

use super::Parts;
use super::failure::unavailable;

pub(super) type Answer<T> = Result<Response<T>, Status>;

/// Holds the version, the lineage and the home, with spaces between them.
const HEADING_HEADER: &str = "x-ferrymq-users-bin";
/// What a group answers to a node that goes by a document of another lineage.
pub(super) const FOREIGN: &str = "it has users of its own; see `ferrymq doctor`";

/// Marks a request that another node has passed on, so that it goes no further.
#[derive(Clone, Copy)]
pub(super) struct PassedOn;

#[derive(Clone)]
pub(super) struct Asked<Q> {
    pub caller: Caller,
    pub request: Q,
    pub is_passed_on: bool,
    /// Of the document by which another node has checked the caller.
    pub checked_by: Option<Heading>,
}

impl<Q> Asked<Q> {
    pub fn new(request: Request<Q>) -> Self {
        let (caller, is_passed_on) = (caller(&request).clone(), request.extensions().get::<PassedOn>().is_some());
        Self { caller, checked_by: checked_by(&request), request: request.into_inner(), is_passed_on }
    }

    pub fn with<R>(&self, request: R) -> Asked<R> {
        Asked {
            caller: self.caller.clone(),
            request,
            is_passed_on: self.is_passed_on,
            checked_by: self.checked_by.clone(),
        }
    }
}

pub(super) fn caller<T>(request: &Request<T>) -> &Caller {
    request.extensions().get().expect("both ports say who is asking")
}

/// Releases that know nothing of lineages do not say.
pub(super) fn checked_by<T>(request: &Request<T>) -> Option<Heading> {
    let bytes = request.metadata().get_bin(HEADING_HEADER)?.to_bytes().ok()?;
    let (version, rest) = str::from_utf8(&bytes).ok()?.split_once(' ')?;
    let (lineage, home) = rest.split_once(' ')?;
    let lineage = Some(lineage.to_owned()).filter(|lineage| !lineage.is_empty());
    Some(Heading { lineage, home: home.to_owned(), version: version.parse().ok()? })
}

impl Parts {
    /// A request for another node, which says by which users its caller was checked.
    pub(super) fn passing_on<Q>(&self, request: Q) -> Request<Q> {
        let mut request = Request::new(request);
        if let Some(Heading { lineage, home, version }) = self.control.get().map(|control| control.document().heading())
        {
            let text = format!("{version} {} {home}", lineage.unwrap_or_default());
            request.metadata_mut().insert_bin(HEADING_HEADER, MetadataValue::from_bytes(text.as_bytes()));
        }
        request
    }

    /// A request that is passed on counts as a node's own, so its caller must have been one of this group's users.
    pub(super) fn check_lineage(&self, checked_by: Option<&Heading>) -> Result<(), Status> {
        match checked_by.zip(self.control.get()) {
            Some((theirs, control)) if !control.document().heading().is_akin(theirs) => Err(unavailable(FOREIGN)),
            _ => Ok(()),
        }
    }

    /// For a request whose rights depend on the users.
    pub(super) async fn asked<Q>(&self, request: Request<Q>) -> Result<Asked<Q>, Status> {
        let asked = Asked::new(request);
        if !asked.is_passed_on {
            self.learn_users(&asked.caller).await?;
        }
        Ok(asked)
    }

    /// A node that is starting does not know yet whether it serves a caller without credentials.
    pub(super) async fn learn_users(&self, caller: &Caller) -> Result<(), Status> {
        if caller.user().is_none() && !self.options.guard.is_caught_up() { self.catch_up().await } else { Ok(()) }
    }

    /// So that what was changed just before, through any node of this group, shows.
    pub(super) async fn catch_up(&self) -> Result<(), Status> {
        match self.broker.get() {
            Some(broker) => broker.broker.catch_up().await.map_err(unavailable),
            None => self.control().map(drop),
        }
    }

    pub(super) fn check_observer<T>(&self, request: &Request<T>) -> Result<(), Status> {
        self.options.guard.check(caller(request), Actions::OBSERVE, Resource::Cluster).map_err(status_of)
    }
}

/// Zero is for the most.
pub(super) fn limit(given: u32, most: usize) -> usize {
    if given == 0 { most } else { most.min(given as usize) }
}

pub(super) fn read_place(place: Option<pb::OffsetSpec>) -> Result<Place, Status> {
    let pb::OffsetSpec { offset, before_end, time_millis } = place.unwrap_or_default();
    match (offset, before_end, time_millis) {
        (None, None, None) => Ok(Place::START),
        (Some(offset), None, None) => Ok(Place::Offset(QueueOffset(offset))),
        (None, Some(count), None) => Ok(Place::BeforeEnd(count)),
        (None, None, Some(time)) => Ok(Place::Time(Timestamp(time))),
        _ => Err(Status::invalid_argument("a place has at most one of offset, before_end and time_millis")),
    }
}
