//! Every wait of the harness, on real or on simulated time.
//!
//! A thread uses real time and a shared tokio runtime until it calls [`simulate`]. From then on its nodes and its clock
//! move only while it is in [`block_on`], [`sleep`] or [`outside`], so it must wait in no other way.

use std::cell::RefCell;
use std::panic::resume_unwind;
use std::pin::pin;
use std::rc::Rc;
use std::sync::LazyLock;
use std::thread;
use std::time::Duration;

use futures::FutureExt;
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::task::yield_now;

/// The simulated time between two turns of a node, while a call is young.
const STEP_MIN: Duration = Duration::from_millis(1);
/// The same during a long wait. It is far below a heartbeat, so it causes no election.
const STEP_MAX: Duration = Duration::from_millis(5);
/// How many steps a call takes before it counts as a long wait.
const SHORT_STEPS: usize = 100;
/// How many polls a runtime gets at a time, so that a task which spins cannot stop the clock.
const POLLS_MAX: u32 = 2000;

static SHARED: LazyLock<Runtime> =
    LazyLock::new(|| Builder::new_multi_thread().worker_threads(2).enable_all().build().expect("cannot start tokio"));

thread_local! {
    static SIMULATION: RefCell<Option<Rc<Simulation>>> = const { RefCell::new(None) };
}

struct Simulation {
    /// Runs the test's connections and its group addresses.
    clients: Runtime,
    tick: fn(Duration),
}

impl Simulation {
    fn step(&self, time: Duration) {
        (self.tick)(time);
        take_turn(&self.clients);
    }
}

/// Puts this thread on simulated time, or with `None` back on real time. `tick` advances the thread's clocks and gives
/// each node a turn.
pub fn simulate(tick: Option<fn(Duration)>) {
    let clients = || stepped().build().expect("cannot start tokio");
    SIMULATION.set(tick.map(|tick| Rc::new(Simulation { clients: clients(), tick })));
}

/// Describes a runtime that runs only in [`take_turn`].
pub fn stepped() -> Builder {
    let mut builder = Builder::new_current_thread();
    builder.enable_all().event_interval(POLLS_MAX);
    builder
}

/// Runs the tasks that are ready, polls the sockets and the timers, and runs what those have woken.
pub fn take_turn(runtime: &Runtime) {
    runtime.block_on(async {
        yield_now().await;
        yield_now().await;
    });
}

/// Returns the runtime for this thread's background tasks.
pub fn handle() -> Handle {
    simulation().map_or_else(|| SHARED.handle().clone(), |simulation| simulation.clients.handle().clone())
}

pub fn block_on<F: Future>(future: F) -> F::Output {
    let Some(simulation) = simulation() else { return SHARED.block_on(future) };
    let (mut future, mut steps) = (pin!(future), 0);
    loop {
        if let Some(output) = simulation.clients.block_on(async { future.as_mut().now_or_never() }) {
            return output;
        }
        simulation.step(if steps < SHORT_STEPS { STEP_MIN } else { STEP_MAX });
        steps += 1;
    }
}

pub fn sleep(mut time: Duration) {
    let Some(simulation) = simulation() else { return thread::sleep(time) };
    while !time.is_zero() {
        let step = time.min(STEP_MAX);
        simulation.step(step);
        time -= step;
    }
}

/// Makes a call that blocks for real, such as one on a child process or a plain socket. Meanwhile simulated time runs
/// on, but never faster than real time.
pub fn outside<T: Send>(call: impl FnOnce() -> T + Send) -> T {
    let Some(simulation) = simulation() else { return call() };
    thread::scope(|scope| {
        let call = scope.spawn(call);
        while !call.is_finished() {
            thread::sleep(STEP_MIN);
            simulation.step(STEP_MIN);
        }
        call.join().unwrap_or_else(|panic| resume_unwind(panic))
    })
}

fn simulation() -> Option<Rc<Simulation>> {
    SIMULATION.with_borrow(Clone::clone)
}
