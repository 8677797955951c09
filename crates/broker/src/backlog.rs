//! What the broker group still holds: for metrics, and to tell when a read-only group is drained.

use ferrymq_state::{Lag, Summary};

use crate::reader::Lane;
use crate::{Broker, Error};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Backlog {
    pub summary: Summary,
    pub lags: Vec<Lag>,
}

impl Broker {
    /// Includes all that was committed before the call.
    pub async fn backlog(&self) -> Result<Backlog, Error> {
        self.barrier_for(None).await?;
        let read = self
            .reader
            .run(Lane::Cold, |reader| Ok(Backlog { summary: reader.state.summary()?, lags: reader.state.lags()? }));
        read.await
    }

    /// Those whose messages no consumer group would miss, since none has an offset there. As far as this node has applied.
    pub async fn unread_topics(&self) -> Result<Vec<String>, Error> {
        self.reader.run(Lane::Cold, |reader| Ok(reader.state.unread_topics()?)).await
    }
}
