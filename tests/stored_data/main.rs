//! A program written against release 65880b9. It must keep compiling and passing: add to it, and
//! never change it to suit the library. `README.md` describes the other half, which is in Python.

mod api;
mod config;
mod usage;
