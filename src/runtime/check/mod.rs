//! Finds out whether a machine runs graphs correctly, and where their nodes run.

pub mod known_answer;
pub mod observer;
mod probe;
