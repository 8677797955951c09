//! Byte streams with TLS or without, and the certificates for them.
//!
//! Every port and every client uses stable rustls through tokio-rustls, but for the gRPC port. `lenient` says why that
//! one needs a pre-release, and is the only module that names it.

mod acceptor;
mod connector;
mod lenient;
mod material;
mod peers;
mod reload;
mod stream;

pub use acceptor::Acceptor;
pub use connector::{Connector, Trust};
pub use material::{Certificate, CertificateFiles, ClientCertificates, Roots};
pub use peers::PeerCredential;
pub use reload::Reloading;
pub use stream::{HANDSHAKE_BYTE, Stream};
