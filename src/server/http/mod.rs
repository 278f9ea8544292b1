//! What every request passes on its way to a route: its connection, its checks and its log.

pub mod connections;
pub mod drain;
pub mod guard;
pub mod payload;
pub mod request;
mod site;
pub mod trace;
pub mod warnings;
