//! How the commands of one batch learn their outcomes: from one shared place, which costs less than a channel each.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use parking_lot::Mutex;

use crate::ProposeError;

enum Progress<O> {
    Waiting(Vec<Waker>),
    Applied(Vec<Option<O>>),
    Failed(ProposeError),
}

/// Dropping it tells those who still wait that their outcome is unknown.
pub(crate) struct Waiters<O> {
    progress: Arc<Mutex<Progress<O>>>,
    count: usize,
}

impl<O> Waiters<O> {
    pub fn new() -> Self {
        Self { progress: Arc::new(Mutex::new(Progress::Waiting(Vec::new()))), count: 0 }
    }

    /// Zero once they have been answered.
    pub fn count(&self) -> usize {
        self.count
    }

    pub fn add(&mut self) -> Proposal<O> {
        self.count += 1;
        Proposal { progress: self.progress.clone(), place: self.count - 1, waker_place: None }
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
    place: usize,
    waker_place: Option<usize>,
}

impl<O> Proposal<O> {
    pub(crate) fn refused(error: ProposeError) -> Self {
        Self { progress: Arc::new(Mutex::new(Progress::Failed(error))), place: 0, waker_place: None }
    }
}

impl<O> Future for Proposal<O> {
    type Output = Result<O, ProposeError>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let Self { progress, place, waker_place } = self.get_mut();
        match &mut *progress.lock() {
            Progress::Waiting(wakers) => {
                let is_there = |place: &usize| wakers[*place].will_wake(context.waker());
                // Neighbours in a batch are often polled by the same task.
                *waker_place = waker_place.filter(is_there).or(wakers.len().checked_sub(1).filter(is_there));
                waker_place.get_or_insert_with(|| {
                    wakers.push(context.waker().clone());
                    wakers.len() - 1
                });
                Poll::Pending
            }
            Progress::Applied(outcomes) => {
                Poll::Ready(outcomes.get_mut(*place).and_then(Option::take).ok_or(ProposeError::Unknown))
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
