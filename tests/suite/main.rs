//! Every integration test, in one binary, as each binary costs a link.

mod api;
mod browser;
mod cases;
mod command;
mod common;
mod data;
mod differential;
mod dsl;
mod functions;
mod hard;
mod indexed;
mod interop;
mod keyed;
mod language;
mod nearest;
mod ordered;
mod programs;
mod races;
mod ranks;
mod reference;
mod reproducible;
mod rewrites;
mod rounding;
mod runtime;
mod scale;
mod tuning;
