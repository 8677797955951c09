//! The processes that hold the applications' consumers.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle, sleep};
use std::time::Duration;

use ferrymq_tests::grpc::{self, Sdk};
use ferrymq_tests::{Client, Consume, Delivery, Driver, LiteConsumer, PushConsumer, Start, now_ms, wait};
use parking_lot::Mutex;

use super::TestContext;
use crate::application::Application::{self, *};
use crate::client::{body, topic_name};
use crate::history::{Event, Status};

const POLL: Duration = Duration::from_secs(1);
const RECEIVE_BATCH: usize = 16;
const INVISIBLE_SECONDS: u64 = 30;

/// An application that is in two processes has two members, which share its queues.
const HOSTS: [(&str, Option<Client>, &[Application]); 5] = [
    ("java5", Some(Client::Java5), &[JavaPush, JavaFromNow, JavaOrderly, JavaLite, JavaPop]),
    ("java4", Some(Client::Java4), &[JavaPush, JavaOrderly, JavaLite]),
    ("go", Some(Client::Go), &[GoPush]),
    ("cpp", Some(Client::Cpp), &[CppPush]),
    ("java-grpc", None, &[GrpcSimple, GrpcPush, GrpcSimpleFifo, GrpcPushFifo]),
];

pub struct Host {
    pub name: &'static str,
    /// The kind of remoting client, or `None` for the gRPC SDK.
    client: Option<Client>,
    applications: &'static [Application],
    running: Mutex<Option<Running>>,
}

struct Running {
    /// Dropped first, so that no poll is left to a process that has ended.
    members: Vec<Member>,
    process: Process,
}

enum Process {
    Remoting(Driver),
    Grpc(grpc::Driver),
}

struct Member {
    application: Application,
    consumer: Consumer,
    /// How many of its deliveries are in the history.
    collected: usize,
}

enum Consumer {
    Push(PushConsumer),
    GrpcPush(grpc::PushConsumer),
    Lite(Arc<LiteConsumer>, Poller),
    Simple(Poller),
}

/// The loop of an application that asks for its messages.
struct Poller {
    handled: Arc<Mutex<Vec<Delivery>>>,
    is_ending: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl Host {
    pub(super) fn all() -> Vec<Self> {
        HOSTS.map(|(name, client, applications)| Self { name, client, applications, running: None.into() }).into()
    }

    /// Starts the process, unless it is running.
    pub(super) fn start(&self, context: &TestContext<'_>) {
        self.running.lock().get_or_insert_with(|| {
            let cluster = &context.groups[0].cluster;
            let process = match self.client {
                Some(client) => Process::Remoting(cluster.driver(client)),
                None => Process::Grpc(cluster.sdk(Sdk::Java)),
            };
            let member = |&application| Member { application, consumer: process.consumer(application), collected: 0 };
            Running { members: self.applications.iter().map(member).collect(), process }
        });
    }

    /// Kills it, after shutting its consumers down if `is_clean`. Returns whether it was running.
    pub fn stop(&self, context: &TestContext<'_>, is_clean: bool) -> bool {
        let Some(mut running) = self.running.lock().take() else { return false };
        thread::scope(|scope| {
            running
                .members
                .iter_mut()
                .for_each(|member| _ = scope.spawn(|| member.consumer.end(member.application, is_clean)));
        });
        match &running.process {
            Process::Remoting(driver) => driver.kill(),
            Process::Grpc(driver) => driver.kill(),
        }
        running.members.iter_mut().for_each(|member| member.collect(context));
        true
    }

    /// Returns `None` while the process is down.
    pub fn pid(&self) -> Option<u32> {
        self.running.lock().as_ref().map(|running| match &running.process {
            Process::Remoting(driver) => driver.pid(),
            Process::Grpc(driver) => driver.pid(),
        })
    }

    /// Adds to the history what its handlers have seen since the last call.
    pub fn collect(&self, context: &TestContext<'_>) {
        self.running.lock().iter_mut().flat_map(|it| &mut it.members).for_each(|member| member.collect(context));
    }
}

impl Process {
    fn consumer(&self, application: Application) -> Consumer {
        let (group, topic, filter) = (application.to_string(), topic_name(application.topic()), application.filter());
        let driver = match self {
            Self::Remoting(driver) => driver,
            Self::Grpc(driver) if matches!(application, GrpcPush | GrpcPushFifo) => {
                return Consumer::GrpcPush(driver.push_consumer(&group, &topic, filter));
            }
            Self::Grpc(driver) => return Consumer::Simple(receive(driver.simple_consumer(&group, &topic, filter))),
        };
        let options = Consume::group(&group).subscribe(&topic, filter).start(Start::Last).brief();
        let options = match application {
            JavaFromNow => options.start(Start::Time(now_ms())),
            JavaOrderly => options.orderly(),
            JavaPop => options.broker_assigns(),
            JavaLite => {
                let consumer = Arc::new(driver.lite_consumer(options));
                return Consumer::Lite(consumer.clone(), Poller::start(move |_| consumer.poll(POLL)));
            }
            _ => options,
        };
        // The Go client refuses to start while it gets no route, as during an election.
        Consumer::Push(wait::for_ok(&format!("{group} to start"), || driver.try_push_consumer(options.clone())))
    }
}

fn receive(consumer: grpc::SimpleConsumer) -> Poller {
    Poller::start(move |is_ending| {
        let received = consumer.try_receive(RECEIVE_BATCH, INVISIBLE_SECONDS).inspect_err(|_| sleep(POLL));
        // What it gets as it ends is neither handled nor acked, as in a crash, and has to come back.
        let handled = received.ok().filter(|_| !is_ending.load(Ordering::Relaxed)).unwrap_or_default();
        handled.iter().for_each(|delivery| _ = consumer.try_ack(delivery));
        handled
    })
}

impl Consumer {
    fn end(&mut self, application: Application, is_clean: bool) {
        match self {
            // A crash is then a kill, after which the application is owed all the same messages.
            Self::Push(consumer) if is_clean && application == CppPush => consumer.close_or_crash(),
            Self::Push(consumer) if is_clean => consumer.close(),
            Self::GrpcPush(consumer) if is_clean => consumer.close(),
            Self::Push(_) | Self::GrpcPush(_) => {}
            Self::Simple(poller) => poller.end(),
            Self::Lite(consumer, poller) => {
                poller.end();
                if is_clean {
                    consumer.close();
                }
            }
        }
    }
}

impl Member {
    fn collect(&mut self, context: &TestContext<'_>) {
        let deliveries = match &self.consumer {
            Consumer::Push(consumer) => consumer.deliveries(),
            Consumer::GrpcPush(consumer) => consumer.deliveries(),
            Consumer::Lite(_, poller) | Consumer::Simple(poller) => poller.handled.lock().clone(),
        };
        for Delivery { text, received_ms, failed, .. } in &deliveries[self.collected..] {
            let id = body::id_in(text.as_deref().unwrap_or_default().as_bytes());
            let event = Event::Handle { application: self.application, id, failed: *failed };
            context.note(0, [context.recorder.time_of(*received_ms); 2], Status::Ok, event);
        }
        self.collected = deliveries.len();
    }
}

impl Poller {
    /// Keeps calling `poll`, which returns what the application has handled.
    fn start(poll: impl Fn(&AtomicBool) -> Vec<Delivery> + Send + 'static) -> Self {
        let (handled, is_ending) = (Arc::<Mutex<Vec<_>>>::default(), Arc::<AtomicBool>::default());
        let thread = thread::spawn({
            let (handled, is_ending) = (handled.clone(), is_ending.clone());
            move || {
                while !is_ending.load(Ordering::Relaxed) {
                    let deliveries = poll(&is_ending);
                    handled.lock().extend(deliveries);
                }
            }
        });
        Self { handled, is_ending, thread: Some(thread) }
    }

    fn end(&mut self) {
        self.is_ending.store(true, Ordering::Relaxed);
        // If it has panicked, it has said why, and its application shows as one that has stopped.
        _ = self.thread.take().map(JoinHandle::join);
    }
}

impl Drop for Poller {
    fn drop(&mut self) {
        self.end();
    }
}
