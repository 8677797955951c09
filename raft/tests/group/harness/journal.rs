//! What one node's threads have logged, and whether one of them has panicked. `RUST_LOG` adds detail.

use std::cell::OnceCell;
use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Once};

use parking_lot::Mutex;
use tracing_subscriber::EnvFilter;

thread_local! {
    static JOURNAL: OnceCell<Arc<Journal>> = const { OnceCell::new() };
}

#[derive(Default)]
pub struct Journal {
    text: Mutex<String>,
    panicked: AtomicBool,
}

impl Journal {
    pub fn new() -> Arc<Self> {
        static INSTALL: Once = Once::new();
        INSTALL.call_once(|| {
            let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new("ferrymq=info"));
            let format = tracing_subscriber::fmt().with_ansi(false).with_thread_names(true);
            format.with_env_filter(filter).with_writer(|| Writer).init();
            let report = std::panic::take_hook();
            std::panic::set_hook(Box::new(move |panic| {
                with_journal(|journal| journal.panicked.store(true, Ordering::Relaxed));
                report(panic);
            }));
        });
        Arc::default()
    }

    pub fn attach_thread(self: &Arc<Self>) {
        JOURNAL.with(|journal| drop(journal.set(self.clone())));
    }

    pub fn contains(&self, words: &str) -> bool {
        self.text.lock().contains(words)
    }

    pub fn has_panicked(&self) -> bool {
        self.panicked.load(Ordering::Relaxed)
    }
}

fn with_journal(action: impl FnOnce(&Journal)) {
    // A thread that is ending has none.
    let _ = JOURNAL.try_with(|journal| journal.get().map(|journal| action(journal)));
}

struct Writer;

impl io::Write for Writer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let text = String::from_utf8_lossy(bytes);
        print!("{text}");
        with_journal(|journal| journal.text.lock().push_str(&text));
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
