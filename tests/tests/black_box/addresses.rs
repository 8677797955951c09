//! Listeners, host names, IPv6 and the PROXY protocol.
