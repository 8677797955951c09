//! Protocol buffer definitions: commands, peer transport and control plane.
