//! Request and reply. A reply goes through the log like any message, and the requester's node pushes it.

use std::convert::Infallible;
use std::sync::Arc;

use ferrymq_model::access::Actions;
use ferrymq_model::{Message, property};
use ferrymq_state::pb;

use crate::reader::Lane;
use crate::{Broker, Error, Push};

impl Broker {
    pub(crate) fn address_reply(&self, message: &Message, append: &mut pb::Append) -> Result<(), Error> {
        let missing = || Error::IllegalMessage(format!("the reply has no {} property", property::REPLY_TO));
        append.reply_to = Some(message.properties.get(property::REPLY_TO).ok_or_else(missing)?.to_owned());
        (append.delay, append.half) = (None, None);
        Ok(())
    }

    pub(crate) async fn push_replies(self: Arc<Self>) -> Infallible {
        loop {
            let replies = self.signals.replies.take().await;
            let guard = self.guard().clone();
            let push = self.reader.run(Lane::Duty, move |reader| {
                for (session, placement) in replies {
                    let reply =
                        reader.delivery(placement).ok().filter(|it| session.may_get(&guard, Actions::SUBSCRIBE, it));
                    if !reply.is_some_and(|reply| session.link.push(Push::Reply(&reply))) {
                        tracing::warn!(position = %placement.position, "a reply did not reach its requester");
                    }
                }
                Ok(())
            });
            _ = push.await;
        }
    }
}
