//! The clients. They call a node's broker as the protocol edges do, and record what they are told.

mod consume;
mod produce;

use std::sync::Arc;
use std::time::Duration;

use ferrymq_access::Caller;
use ferrymq_broker::{Broker, Error, Link, ProposeError, Push, Session, Supervisor, Topic, pb};
use ferrymq_model::budget::Budget;
use ferrymq_model::{Permissions, Position, QueueId};
use futures::StreamExt;
use futures::channel::mpsc;
use parking_lot::Mutex;
use rand::{Rng, RngExt};
use tokio::time::sleep;

pub use self::produce::marker;
use crate::history::{History, Kind, MessageId, Outcome};
use crate::setup::Sabotage;
use crate::{os, trace};

const TOPIC: &str = "orders";
pub const QUEUES: QueueId = 2;
const PRODUCER_GROUP: &str = "producers";
const RETRY_PAUSE: Duration = Duration::from_millis(200);

#[derive(Clone)]
pub struct Clients {
    pub history: Arc<Mutex<History>>,
    pub sabotage: Option<Sabotage>,
}

/// A client that is connected to one instance of a node.
#[derive(Clone)]
pub struct Client {
    pub supervisor: Arc<Supervisor>,
    broker: Arc<Broker>,
    session: Arc<Session>,
    connection: u64,
    all: Clients,
}

#[derive(Clone, Copy, Debug)]
pub enum Operation {
    /// Sends that many messages, without waiting in between.
    Send(usize),
    Timer {
        delay_millis: u64,
        is_relative: bool,
        recall: bool,
    },
    /// Unless it is `prompt`, the producer waits to be asked.
    Transaction {
        commit: bool,
        prompt: bool,
    },
    Bounds,
    Commit,
    Committed,
    Receive,
}

impl Operation {
    pub fn draw(rng: &mut impl Rng) -> Self {
        match rng.random_range(0..20) {
            0..6 => Self::Send(rng.random_range(1..=4)),
            6..9 => Self::Timer {
                delay_millis: rng.random_range(1..1200),
                is_relative: rng.random(),
                recall: rng.random_bool(0.2),
            },
            9..11 => Self::Transaction { commit: rng.random_bool(0.7), prompt: rng.random() },
            11..15 => Self::Bounds,
            15..17 => Self::Commit,
            17..19 => Self::Committed,
            _ => Self::Receive,
        }
    }
}

/// The broker's questions about open transactions. There is at most one for each in a check interval.
struct Questions(mpsc::UnboundedSender<(Option<MessageId>, Position)>);

impl Link for Questions {
    fn push(&self, push: Push<'_>) -> bool {
        let Push::Check { half, .. } = push else { return true };
        self.0.unbounded_send((produce::id_of(&half.message), half.placement.position)).is_ok()
    }
}

impl Clients {
    /// Starts a consumer of each queue, and a producer that answers checks.
    pub fn connect(&self, supervisor: &Arc<Supervisor>) -> Client {
        let broker = &supervisor.broker;
        let (link, questions) = mpsc::unbounded();
        let session =
            broker.clients.open_session("client".to_owned(), Questions(link), Budget::new(usize::MAX / 4).share());
        let connection = self.history.lock().next_moment();
        let client =
            Client { supervisor: supervisor.clone(), broker: broker.clone(), session, connection, all: self.clone() };
        let answering = client.clone();
        tokio::spawn(async move {
            while answering.introduce().await.is_err() {
                sleep(RETRY_PAUSE).await;
            }
            (0..QUEUES).for_each(|queue| drop(tokio::spawn(answering.clone().follow(queue))));
            questions.for_each_concurrent(None, |(id, half)| answering.answer(id, half)).await;
        });
        client
    }
}

impl Client {
    pub async fn perform(self, operation: Operation) {
        let queue = rand::random_range(0..QUEUES);
        match operation {
            Operation::Send(count) => {
                futures::future::join_all((0..count).map(|_| self.send(Kind::Plain, queue))).await;
            }
            Operation::Timer { delay_millis, is_relative, recall } => {
                self.timer(Kind::Timer { due: os::now() + delay_millis, is_relative }, queue, recall).await;
            }
            Operation::Transaction { commit, prompt } => self.transaction(commit, queue, prompt).await,
            Operation::Bounds => _ = self.bounds(queue).await,
            Operation::Commit => self.commit().await,
            Operation::Committed => self.committed().await,
            Operation::Receive => _ = self.receive().await,
        }
    }

    async fn introduce(&self) -> Result<(), Error> {
        if self.supervisor.admin.state().catalog().find_topic(TOPIC).is_none() {
            self.broker.topics.put(&Caller::NODE, TOPIC, Topic::plain_config(QUEUES, Permissions::READ_WRITE)).await?;
        }
        let (id, producer_groups) = (self.connection.to_string(), vec![PRODUCER_GROUP.to_owned()]);
        self.broker
            .clients
            .heartbeat(&Caller::NODE, &self.session, pb::Client { id, producer_groups, ..Default::default() })?
            .await
    }

    fn record<T>(&self, change: impl FnOnce(&mut History) -> T) -> T {
        let history = &mut *self.all.history.lock();
        trace::absorb(&history.next_moment().to_le_bytes());
        change(history)
    }
}

fn outcome<T>(result: &Result<T, Error>, history: &History) -> Outcome {
    match result {
        Ok(_) => Outcome::Done(history.moment),
        Err(Error::Propose(ProposeError::Unknown)) => Outcome::Unknown,
        Err(_) => Outcome::Refused,
    }
}
