//! Request and reply. A reply goes through the log like any message, and the requester's node pushes it.
//!
//! A responder copies the requester's client id from the request to its reply. Any user can claim any client id, so the
//! node that takes a request adds the name of its user to that id. The reply then says whose it is in any broker group.

use std::convert::Infallible;
use std::sync::Arc;

use ferrymq_access::{Caller, Guard};
use ferrymq_model::{Message, property};
use ferrymq_state::{State, pb};

use crate::apply::Signals;
use crate::{Delivery, Error, Lane, Log, Push, Result, Session};

/// No user's name has a slash or a colon, so the last of these in a text is the one that a node has put there.
const USER_MARK: &str = "/user:";
/// Below this command level, a member might take the whole text for a client id.
const NAMED_LEVEL: u32 = 3;

/// Whom a request is from, and so whom its reply is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Requester<'a> {
    client_id: &'a str,
    /// The requester's user. It is absent if the request had no credentials, or was taken by a stock broker
    /// or below [`NAMED_LEVEL`].
    user: Option<&'a str>,
}

impl<'a> Requester<'a> {
    fn of(message: &'a Message) -> Option<Self> {
        // Searching the text is cheaper than parsing it, and most messages are no requests.
        let is_likely = message.properties.text().contains(property::REPLY_TO);
        let text = is_likely.then(|| message.properties.get(property::REPLY_TO))??;
        let (client_id, user) = text.rsplit_once(USER_MARK).map_or((text, None), |(id, user)| (id, Some(user)));
        Some(Self { client_id, user })
    }
}

/// The client id that a request gives for the caller itself. A request that is passed on for another user has none.
pub(crate) fn own_client_id<'a>(caller: &Caller, request: &'a Message) -> Option<&'a str> {
    Requester::of(request).filter(|it| it.user.is_none() || it.user == caller.user()).map(|it| it.client_id)
}

/// Adds the caller's user to a request. A request that names a user already is being passed on, and its reply still
/// belongs to that user.
pub(crate) fn name_requester(log: &Log, caller: &Caller, request: &mut Message) {
    if let Some(user) = caller.user()
        && let Some(Requester { client_id, user: None }) = Requester::of(request)
        && log.replica.level() >= NAMED_LEVEL
    {
        let named = format!("{client_id}{USER_MARK}{user}");
        request.properties.set(property::REPLY_TO, named);
    }
}

pub(crate) fn address_reply(message: &Message, append: &mut pb::Append) -> Result<()> {
    let missing = || Error::IllegalMessage(format!("the reply has no {} property", property::REPLY_TO));
    append.reply_to = Some(Requester::of(message).ok_or_else(missing)?.client_id.to_owned());
    (append.delay, append.half) = (None, None);
    Ok(())
}

pub(crate) async fn keep_pushing(log: Arc<Log>, guard: Arc<Guard>, signals: Arc<Signals>) -> Infallible {
    loop {
        let (replies, guard) = (signals.replies.take().await, guard.clone());
        let push = log.read(Lane::Duty, move |reader| {
            for (session, placement) in replies {
                let reply =
                    reader.delivery(placement).ok().filter(|reply| is_for(&session, reply, &reader.state, &guard));
                if !reply.is_some_and(|reply| session.link.push(Push::Reply(&reply))) {
                    let (position, address) = (placement.position, &session.address);
                    tracing::warn!(%position, address, "a reply was not pushed to a client with its requester's id");
                }
            }
            Ok(())
        });
        _ = push.await;
    }
}

/// Whether the reply belongs to this session. Apply has offered it to a connection of each user who claims its client
/// id.
fn is_for(session: &Session, reply: &Delivery, state: &State, guard: &Guard) -> bool {
    let caller = session.presence.lock().caller.clone();
    let (Some(caller), Some(Requester { client_id, user })) = (caller, Requester::of(&reply.message)) else {
        return false;
    };

    match (user, caller.user()) {
        (Some(_), _) => user == caller.user() && guard.is_still_valid(&caller),
        (None, None) => guard.is_still_valid(&caller),
        // Nothing shows whose reply it is, so it takes a grant, and a client id that no other user claims.
        (None, Some(own)) => {
            let is_disputed = {
                let roster = state.roster();
                roster.connections_of(client_id).filter_map(|id| roster.attached(id)).any(|it| it.user != own)
            };
            !is_disputed && guard.allows_unnamed_reply(&caller, &reply.topic)
        }
    }
}
