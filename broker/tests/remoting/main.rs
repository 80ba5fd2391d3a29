//! The running broker, spoken to frame by frame: what no stock client can be made to do on cue.

mod bad_input;
mod checks;
mod pulls;
mod resends;
mod wire;
