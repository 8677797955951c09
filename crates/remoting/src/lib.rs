//! RocketMQ's remoting protocol: codec, server, client and handlers.
