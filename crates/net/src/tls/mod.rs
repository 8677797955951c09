//! Sockets with TLS or without, and the certificates for them.
//!
//! Given a list of addresses, the Go SDK sends the whole list as the server's name. Only rustls 0.24 can overlook
//! that, and no release of tokio-rustls works with it, so the socket is driven here.

mod acceptor;
mod connector;
mod input;
mod material;
mod peers;
mod reload;
mod session;
mod stream;

pub use acceptor::{Acceptor, ClientCertificates};
pub use connector::{Connector, Trust};
pub use material::{Certificate, CertificateFiles, Roots};
pub use peers::PeerCredential;
pub use reload::Reloading;
pub use stream::{HANDSHAKE_BYTE, Stream};
