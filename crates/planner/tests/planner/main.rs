#![cfg(test)]

mod arrivals;
mod drains;
mod expanders;
mod pools;
mod properties;
mod scale_down;
mod scale_up;
mod scene;
mod specs;
