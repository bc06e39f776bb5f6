//! `poolwright sandbox`, as a user runs it.

use std::{fs, path::Path, process::Command};

use sandbox::Process;

use super::eventually;
use crate::command::{command, run};

fn children(parent: u32) -> Vec<String> {
    let threads = fs::read_dir(format!("/proc/{parent}/task")).unwrap();
    let lists = threads.map(|thread| fs::read_to_string(thread.unwrap().path().join("children")).unwrap_or_default());
    lists.flat_map(|list| list.split_whitespace().map(String::from).collect::<Vec<_>>()).collect()
}

#[tokio::test]
async fn it_runs_the_example_and_ctrl_c_leaves_nothing_behind() {
    let output = tempfile::NamedTempFile::new().unwrap();
    let mut command = command(&["sandbox", "-f", "examples/incidents"]);
    command.stdout(output.reopen().unwrap()).stderr(tempfile::tempfile().unwrap());
    let mut sandbox = Process::spawn(command).unwrap();
    let printed = || fs::read_to_string(output.path()).unwrap();
    eventually("it prints its kubeconfig", async || printed().ends_with('\n')).await;
    let kubeconfig =
        printed().lines().next().unwrap().strip_prefix("export KUBECONFIG=").unwrap().trim_matches('\'').to_string();

    eventually("every pod has a node", async || {
        let plan = run(&["plan", "-o", "json", "--kubeconfig", &kubeconfig], "").json();
        plan["keep"].as_array().unwrap().len() == 3 && plan["placedPods"] == 0 && plan["input"]["read"]["Pod"] == 5
    })
    .await;

    let processes = children(sandbox.id());
    assert_eq!(processes.len(), 5);
    assert!(Command::new("sh").args(["-c", &format!("kill -INT {}", sandbox.id())]).status().unwrap().success());
    eventually("it exits", async || sandbox.exited().is_some()).await;
    assert!(sandbox.exited().unwrap().success());
    assert!(!Path::new(&kubeconfig).parent().unwrap().exists());
    assert!(processes.iter().all(|process| !Path::new(&format!("/proc/{process}")).exists()));
}
