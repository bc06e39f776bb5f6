#![cfg(test)]

mod arrivals;
mod budget;
mod by_hand;
mod cheapest;
mod drains;
mod expanders;
mod headroom;
mod healing;
mod load;
mod orders;
mod play;
mod pools;
mod properties;
mod readiness;
mod rolls;
mod savings;
mod scale_down;
mod scale_up;
mod scene;
mod singletons;
mod specs;
mod steering;
