//! From any text to the pieces that a voice speaks.

pub mod alphabet;
pub mod english;
pub mod growing;
mod layout;
pub mod lexicon;
mod markdown;
mod markup;
pub mod passages;
mod pause;
pub mod pieces;
pub mod tags;
mod unspoken;
mod warnings;
