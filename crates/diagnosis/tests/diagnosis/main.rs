//! For each code, a case that produces it and a near miss that does not. The binary's tests also run the cases that
//! real controllers can produce, on the sandbox.

#![cfg(test)]

mod audit;
mod causes;
mod control_plane;
mod harm;
mod rightsize;
mod specs;
mod why;
mod why_codes;
