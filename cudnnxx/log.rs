//! cuDNN's log, routed to `tracing`.
