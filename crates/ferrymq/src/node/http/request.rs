//! What every service reads from a request: who asks, how many it wants, and from where.

use ferrymq_admin::status_of;
use ferrymq_broker::operator::Place;
use ferrymq_broker::{Caller, Resource};
use ferrymq_model::access::Actions;
use ferrymq_model::{QueueOffset, Timestamp};
use ferrymq_proto::admin as pb;
use tonic::{Request, Response, Status};

use super::Parts;
use super::failure::unavailable;

pub(super) type Answer<T> = Result<Response<T>, Status>;

/// Marks a request that another node has passed on, so that it goes no further.
#[derive(Clone, Copy)]
pub(super) struct PassedOn;

#[derive(Clone)]
pub(super) struct Asked<Q> {
    pub caller: Caller,
    pub request: Q,
    pub is_passed_on: bool,
}

impl<Q> Asked<Q> {
    pub fn new(request: Request<Q>) -> Self {
        let (caller, is_passed_on) = (caller(&request).clone(), request.extensions().get::<PassedOn>().is_some());
        Self { caller, request: request.into_inner(), is_passed_on }
    }

    pub fn with<R>(&self, request: R) -> Asked<R> {
        Asked { caller: self.caller.clone(), request, is_passed_on: self.is_passed_on }
    }
}

pub(super) fn caller<T>(request: &Request<T>) -> &Caller {
    request.extensions().get().expect("both ports say who is asking")
}

impl Parts {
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
        if caller.user().is_none() && !self.defences.guard.is_informed() { self.catch_up().await } else { Ok(()) }
    }

    /// So that what was changed just before, through any node of this group, shows.
    pub(super) async fn catch_up(&self) -> Result<(), Status> {
        match self.broker.get() {
            Some(broker) => broker.catch_up().await.map_err(unavailable),
            None => self.control().map(drop),
        }
    }

    pub(super) fn check_observer<T>(&self, request: &Request<T>) -> Result<(), Status> {
        self.defences.guard.check(caller(request), Actions::OBSERVE, Resource::Cluster).map_err(status_of)
    }
}

/// Zero is for the most.
pub(super) fn limit(given: u32, most: usize) -> usize {
    if given == 0 { most } else { most.min(given as usize) }
}

pub(super) fn read_place(place: Option<pb::Place>) -> Result<Place, Status> {
    let pb::Place { offset, before_end, time_millis } = place.unwrap_or_default();
    match (offset, before_end, time_millis) {
        (None, None, None) => Ok(Place::START),
        (Some(offset), None, None) => Ok(Place::Offset(QueueOffset(offset))),
        (None, Some(count), None) => Ok(Place::BeforeEnd(count)),
        (None, None, Some(time)) => Ok(Place::Time(Timestamp(time))),
        _ => Err(Status::invalid_argument("a place has at most one of offset, before_end and time_millis")),
    }
}
