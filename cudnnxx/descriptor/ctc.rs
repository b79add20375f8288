//! CTC loss.
