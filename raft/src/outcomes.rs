//! How the commands of one batch learn their outcomes. They share one cell, which costs less than a channel each. The
//! first result that a batch gets stands.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use parking_lot::Mutex;

use crate::batch::COMMAND_LEN_MAX;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ProposeError {
    #[error("too many writes are waiting to be replicated; nothing was stored")]
    Busy,
    #[error("the request takes more than {COMMAND_LEN_MAX} bytes; nothing was stored")]
    TooLarge,
    #[error("no leader with a majority could be reached in time; nothing was stored")]
    NotSent,
    #[error("no majority confirmed the write in time; it may or may not take effect")]
    Unknown,
}

enum Progress<O> {
    Waiting(Vec<Waker>),
    Applied(Vec<Option<O>>),
    Failed(ProposeError),
}

/// The commands of one batch that wait for their outcomes. Dropping it tells them that their outcomes are unknown.
pub(crate) struct Waiters<O> {
    progress: Arc<Mutex<Progress<O>>>,
    count: usize,
}

impl<O> Waiters<O> {
    pub fn new() -> Self {
        Self { progress: Arc::new(Mutex::new(Progress::Waiting(Vec::new()))), count: 0 }
    }

    /// How many commands wait, which is zero once they have been answered.
    pub fn count(&self) -> usize {
        self.count
    }

    pub fn add(&mut self) -> Proposal<O> {
        self.count += 1;
        Proposal { progress: self.progress.clone(), slot: self.count - 1, waker_slot: None }
    }

    pub fn answer(&mut self, outcomes: Vec<O>) {
        self.end(|| Progress::Applied(outcomes.into_iter().map(Some).collect()));
    }

    pub fn fail(&mut self, error: ProposeError) {
        self.end(|| Progress::Failed(error));
    }

    fn end(&mut self, result: impl FnOnce() -> Progress<O>) {
        if std::mem::take(&mut self.count) > 0 {
            let result = result();
            let before = std::mem::replace(&mut *self.progress.lock(), result);
            if let Progress::Waiting(wakers) = before {
                wakers.into_iter().for_each(Waker::wake);
            }
        }
    }
}

impl<O> Drop for Waiters<O> {
    fn drop(&mut self) {
        self.fail(ProposeError::Unknown);
    }
}

/// The outcome of a command. Dropping it does not withdraw the command.
pub struct Proposal<O> {
    progress: Arc<Mutex<Progress<O>>>,
    slot: usize,
    waker_slot: Option<usize>,
}

impl<O> Proposal<O> {
    pub(crate) fn refused(error: ProposeError) -> Self {
        Self { progress: Arc::new(Mutex::new(Progress::Failed(error))), slot: 0, waker_slot: None }
    }
}

impl<O> Future for Proposal<O> {
    type Output = Result<O, ProposeError>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let Self { progress, slot, waker_slot } = self.get_mut();
        match &mut *progress.lock() {
            Progress::Waiting(wakers) => {
                let is_there = |slot: &usize| wakers[*slot].will_wake(context.waker());
                // Neighbours in a batch are often polled by the same task.
                *waker_slot = waker_slot.filter(is_there).or(wakers.len().checked_sub(1).filter(is_there));
                waker_slot.get_or_insert_with(|| {
                    wakers.push(context.waker().clone());
                    wakers.len() - 1
                });
                Poll::Pending
            }
            Progress::Applied(outcomes) => {
                Poll::Ready(outcomes.get_mut(*slot).and_then(Option::take).ok_or(ProposeError::Unknown))
            }
            Progress::Failed(error) => Poll::Ready(Err(*error)),
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[tokio::test]
    async fn each_task_is_woken_with_its_own_outcome_and_the_first_result_stands() {
        let (mut waiters, mut dropped) = (Waiters::new(), Waiters::<u8>::new());
        let tasks = [waiters.add(), waiters.add(), dropped.add()].map(|mut proposal| {
            assert_eq!((&mut proposal).now_or_never(), None);
            tokio::spawn(proposal)
        });
        tokio::task::yield_now().await;
        waiters.answer(vec![7, 8]);
        drop((waiters, dropped));
        let outcomes = futures::future::try_join_all(tasks).await.unwrap();
        assert_eq!(outcomes, [Ok(7), Ok(8), Err(ProposeError::Unknown)]);
    }
}
