//! What the two services share: reading options, and serving a listener until a signal comes.

pub(crate) mod options;
pub(crate) mod server;
