//! The tokio runtime behind the harness's blocking calls.

use std::sync::LazyLock;

use tokio::runtime::{Builder, Runtime};

pub static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| Builder::new_multi_thread().worker_threads(2).enable_all().build().expect("cannot start tokio"));
