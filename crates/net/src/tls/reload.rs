//! A value that is loaded again when its files change, such as a renewed certificate.
//!
//! Files that cannot be loaded leave the last good value in force.

use std::convert::Infallible;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::RwLock;

const INTERVAL: Duration = Duration::from_secs(1);

type Contents = Vec<Option<Vec<u8>>>;

pub struct Reloading<T> {
    current: RwLock<(T, Contents)>,
    files: Vec<PathBuf>,
    load: Box<dyn Fn() -> io::Result<T> + Send + Sync>,
}

impl<T: Clone + Send + Sync + 'static> Reloading<T> {
    pub fn new(files: Vec<PathBuf>, load: impl Fn() -> io::Result<T> + Send + Sync + 'static) -> io::Result<Arc<Self>> {
        let contents = read(&files);
        Ok(Arc::new(Self { current: RwLock::new((load()?, contents)), files, load: Box::new(load) }))
    }

    pub fn get(&self) -> T {
        self.current.read().0.clone()
    }

    pub async fn keep_reloading(self: Arc<Self>) -> Infallible {
        while !self.files.is_empty() {
            tokio::time::sleep(INTERVAL).await;
            let this = self.clone();
            _ = tokio::task::spawn_blocking(move || this.reload()).await;
        }
        std::future::pending().await
    }

    /// Compares contents and not times, since a mounted Kubernetes secret changes by a swap of links.
    fn reload(&self) {
        let (contents, files) = (read(&self.files), &self.files);
        if contents == self.current.read().1 {
            return;
        }
        match (self.load)() {
            Ok(value) => {
                *self.current.write() = (value, contents);
                tracing::info!(?files, "reloaded");
            }
            Err(cause) => {
                self.current.write().1 = contents;
                tracing::warn!(?files, %cause, "cannot use the changed files; the earlier ones stay in force");
            }
        }
    }
}

fn read(files: &[PathBuf]) -> Contents {
    files.iter().map(|path| std::fs::read(path).ok()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bad_file_leaves_the_last_good_value() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("number");
        std::fs::write(&path, "1").unwrap();
        let read = path.clone();
        let load = move || std::fs::read_to_string(&read)?.parse::<u8>().map_err(io::Error::other);
        let number = Reloading::new(vec![path.clone()], load).unwrap();
        for (text, expected) in [("half written", 1), ("2", 2)] {
            std::fs::write(&path, text).unwrap();
            number.reload();
            assert_eq!(number.get(), expected);
        }
    }
}
