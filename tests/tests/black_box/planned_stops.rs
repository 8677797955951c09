//! SIGTERM, and rolling restarts.
