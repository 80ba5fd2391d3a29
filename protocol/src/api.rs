//! What the HTTP API takes and returns.
