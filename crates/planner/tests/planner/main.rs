#![cfg(test)]

mod arrivals;
mod budget;
mod by_hand;
mod drains;
mod expanders;
mod healing;
mod orders;
mod play;
mod pools;
mod properties;
mod readiness;
mod rolls;
mod scale_down;
mod scale_up;
mod scene;
mod singletons;
mod specs;
