//! The same case, played on the real kube-controller-manager and in the simulator.

mod autoscalers;
mod rollouts;

use serde_json::{Value, json};

fn simulate(objects: &[Value], scenario: Value) -> Value {
    let scenario = json!({"apiVersion": "poolwright.dev/v1alpha1", "kind": "Scenario", "metadata": {"name": "s"}, "spec": scenario});
    let input = json!({"kind": "List", "items": ([objects, &[scenario]].concat())});
    crate::command::run(&["simulate", "-f", "-", "-o", "json"], &input.to_string()).json()
}
