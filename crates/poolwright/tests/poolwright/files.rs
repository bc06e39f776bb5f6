//! `plan` and `fit` with no cluster.

use serde_json::{Value, json};

use crate::command::run;

fn list(items: &[Value]) -> String {
    json!({"kind": "List", "items": items}).to_string()
}

fn node(name: &str) -> Value {
    json!({
        "apiVersion": "v1", "kind": "Node", "metadata": {"name": name},
        "status": {"allocatable": {"cpu": 4, "memory": "8Gi", "pods": 10}},
    })
}

fn pod(name: &str, cpu: Value) -> Value {
    json!({
        "apiVersion": "v1", "kind": "Pod", "metadata": {"name": name},
        "spec": {"containers": [{"resources": {"requests": {"cpu": cpu}}}]},
    })
}

#[test]
fn plan_prices_the_example() {
    let plan = run(&["plan", "-f", "examples/incidents", "-o", "json"], "").json();
    let added: Vec<_> =
        plan["scaleUp"].as_array().unwrap().iter().map(|launch| json!([launch["pool"], launch["nodes"]])).collect();
    assert_eq!(json!(added), json!([["general-1", 1], ["general-2", 1], ["memory", 1]]));
    assert_eq!((&plan["hourlyCost"]["before"], &plan["hourlyCost"]["after"]), (&json!(0.0), &json!(0.706)));
    assert_eq!([&plan["remove"], &plan["keep"], &plan["unplaceable"]], [&json!([]); 3]);
    assert!(plan["planMillis"].is_f64() && plan["actions"].as_array().unwrap().len() == 3);
}

#[test]
fn plan_says_how_long_a_paced_order_takes() {
    let paced = |most: u32| {
        let spec = json!({"limits": {"maxNodesPerMinute": most}});
        let settings = json!({"apiVersion": "poolwright.dev/v1alpha1", "kind": "Autoscaler", "metadata": {"name": "default"}, "spec": spec});
        let outcome = run(&["plan", "-f", "examples/incidents/pools.yaml", "-f", "-"], &settings.to_string());
        assert_eq!(outcome.status, 0, "{}", outcome.stderr);
        outcome.stderr
    };
    assert!(paced(1).contains("ordered after 1 minute"), "{}", paced(1));
    assert!(!paced(2).contains("maxNodesPerMinute"));
}

#[test]
fn fit_keeps_the_api_off_the_memory_pool() {
    let fit = run(&["fit", "-f", "examples/incidents", "-o", "json"], "").json();
    assert_eq!(
        (&fit["pods"][0]["pod"], &fit["pods"][0]["pools"]),
        (&json!("default/incident-api-1"), &json!(["general-1", "general-2"]))
    );
    assert_eq!(
        (&fit["pods"][4]["pod"], &fit["pods"][4]["pools"]),
        (&json!("default/monthly-report"), &json!(["memory"]))
    );
}

#[test]
fn fit_names_the_label_that_a_pool_lacks() {
    let outcome = run(&["fit", "-f", "examples/incidents", "-o", "json"], "").json();
    assert_eq!(outcome["pods"][4]["refusals"][0]["message"], "the pod asks for a node with example.com/profile=memory");
}

#[test]
fn fit_leaves_a_nominated_pod_its_room_unless_it_is_outranked() {
    let with = |mut pod: Value, priority: i32, nominated: &str| {
        (pod["spec"]["priority"], pod["status"]) = (json!(priority), json!({"nominatedNodeName": nominated}));
        pod
    };
    let absurd = (0..3).map(|at| with(pod(&format!("absurd-{at}"), json!(9e18)), 5, "b"));
    let pods = [
        with(pod("nominee", json!(3)), 5, "a"),
        with(pod("peer", json!(2)), 5, ""),
        with(pod("senior", json!(2)), 6, ""),
        with(pod("vast", json!(100)), 6, ""),
    ];
    let items: Vec<_> = [node("a"), node("b")].into_iter().chain(absurd).chain(pods).collect();
    let fit = run(&["fit", "-f", "-", "-o", "json"], &list(&items)).json();
    let nodes: Vec<_> = fit["pods"].as_array().unwrap()[3..].iter().map(|pod| &pod["nodes"]).collect();
    assert_eq!(json!(nodes), json!([["a"], [], ["a", "b"], []]));
}

#[test]
fn plan_exits_0_unless_asked_to_fail() {
    let input = list(&[node("idle"), pod("vast", json!(100))]);
    let status = |extra: &[&str]| run(&[&["plan", "-f", "-"], extra].concat(), &input).status;
    assert_eq!([status(&[]), status(&["--fail-on", "disruption"]), status(&["--fail-on", "unplaceable"])], [0, 1, 1]);
    assert_eq!(run(&["plan", "-f", "examples/incidents", "--fail-on", "disruption,unplaceable"], "").status, 0);
}

#[test]
fn unusable_input_or_arguments_exit_2_with_nothing_on_standard_output() {
    let cases: [(&[&str], &str, &str); 8] = [
        (&["plan", "examples"], "", "as in `-f examples`"),
        (&["plan", "-f", "no-such.yaml"], "", "no-such.yaml: cannot be read"),
        (&["plan", "-f", "-", "-o", "json"], "", "no Kubernetes objects found"),
        (&["fit", "-f", "-"], "kind: [", "standard input:"),
        (
            &["sandbox", "-f", "-"],
            "apiVersion: v1\nkind: Pod\nmetadata: {name: p}\nspec: {}",
            "standard input:4: Pod/p: spec.containers: missing",
        ),
        (&["plan"], "", "give -f"),
        (&["run"], "", "no cluster to connect to"),
        (&["run", "--listen", "everywhere"], "", "like 127.0.0.1:8085"),
    ];
    for (arguments, input, expected) in cases {
        let outcome = run(arguments, input);
        assert_eq!((outcome.status, outcome.stdout.as_str()), (2, ""), "{arguments:?}");
        assert!(outcome.stderr.contains(expected), "{}", outcome.stderr);
    }
}

#[test]
fn text_from_the_input_cannot_drive_the_terminal() {
    let name = "x\u{1b}[2J\u{202e}\r\n";
    let good = list(&[node(name), pod(name, json!(100)), json!({"apiVersion": format!("{name}.b/v1"), "kind": "Pod"})]);
    for (command, input) in [("plan", &good), ("fit", &good), ("plan", &list(&[pod(name, json!(name))]))] {
        let outcome = run(&[command, "-f", "-"], input);
        let all = outcome.stdout + &outcome.stderr;
        assert!(all.contains(r"x\u{1b}[2J") && !all.contains(['\u{1b}', '\u{202e}', '\r']), "{all}");
    }
}

#[cfg(unix)]
#[test]
fn it_is_a_kubectl_plugin_and_completes_its_commands() {
    let folder = tempfile::tempdir().unwrap();
    let plugin = folder.path().join("kubectl-poolwright");
    std::os::unix::fs::symlink(env!("CARGO_BIN_EXE_poolwright"), &plugin).unwrap();
    let mut help = std::process::Command::new(plugin);
    help.args(["drain", "--help"]);
    assert!(crate::command::finish(help, "").stdout.contains("Usage: kubectl poolwright drain"));
    for shell in ["bash", "zsh", "fish"] {
        assert!(run(&["completions", shell], "").stdout.contains("externalgrpc-address"), "{shell}");
    }
}

#[test]
fn a_broken_kubeconfig_is_not_quoted() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "users:\n- name: a\n  user:\n    token: secret-token\n   other: [\n").unwrap();
    let outcome = run(&["plan", "--kubeconfig", file.path().to_str().unwrap()], "");
    assert!(outcome.status == 2 && !outcome.stderr.contains("secret-token"), "{}", outcome.stderr);
}

/// Two idle nodes of a type that the catalogue lacks, on a cluster without Poolwright.
fn plan_with_prices(csv: &[u8]) -> crate::command::Outcome {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, csv).unwrap();
    let nodes = ["a", "b"].map(node).map(|mut node| {
        node["metadata"]["labels"] = json!({"node.kubernetes.io/instance-type": "m5.xlarge"});
        node
    });
    run(
        &["plan", "-f", "-", "-o", "json", "--prices", file.path().to_str().unwrap(), "--currency", "USD"],
        &list(&nodes),
    )
}

#[test]
fn a_price_that_is_missing_or_misspelt_is_not_passed_over() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "POP2-4C-61G,1\nother,2").unwrap();
    let pools = [
        ("p", json!({"nodeType": "POP2-4C-16G", "size": 0})),
        ("other", json!({"allocatable": {"cpu": 1, "memory": "1Gi"}, "size": 1})),
    ];
    let pools = pools.map(|(name, spec)| json!({"apiVersion": "poolwright.dev/v1alpha1", "kind": "NodePool", "metadata": {"name": name}, "spec": spec}));
    let outcome = run(
        &["plan", "-f", "-", "-o", "json", "--prices", file.path().to_str().unwrap(), "--currency", "USD"],
        &list(&pools),
    );
    assert!(
        outcome.stderr.contains("did you mean POP2-4C-16G?") && outcome.stderr.contains("has no price in USD"),
        "{}",
        outcome.stderr
    );
    assert_eq!(outcome.json()["hourlyCost"]["after"], 2.0);
}

#[test]
fn a_price_file_is_read_as_spreadsheets_save_it() {
    for csv in ["m5.xlarge,0.192", "\u{feff}Type;Price\r\nm5.xlarge;0,192\r\n;\r\n", "type\tUSD\nM5.xlarge\t$0.192\n"] {
        let plan = plan_with_prices(csv.as_bytes()).json();
        let cost = &plan["monthlyCost"];
        assert_eq!(
            json!([cost["before"], cost["currency"], cost["unpricedNodes"]]),
            json!([280.32, "USD", 0]),
            "{csv}"
        );
    }
    for (csv, expected) in
        [("", "no prices"), ("a,1\nb,free", ":2: \"free\""), ("a,1\na,2", ":2: \"a\" has the price"), ("a,-1", ":1:")]
    {
        let outcome = plan_with_prices(csv.as_bytes());
        assert!(outcome.status == 2 && outcome.stderr.contains(expected), "{}", outcome.stderr);
    }
}

#[test]
fn without_prices_plan_says_so_and_counts_nodes() {
    let text = run(&["plan", "-f", "-"], &list(&[node("a"), node("b")])).stdout;
    assert!(text.contains("Cost: unknown") && text.contains("Nodes: 2 -> 0."), "{text}");
    assert!(plan_with_prices(b"other,1").json()["hourlyCost"]["lowerBound"].is_null());
}
