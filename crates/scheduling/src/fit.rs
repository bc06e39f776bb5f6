//! Each pending pod, judged alone on the cluster as it is.

use std::{collections::BTreeMap, rc::Rc, sync::Arc};

use model::{Code, Pod, Reason, Shape, Snapshot, Symbol};
use rustc_hash::FxHashMap;

use crate::{Cluster, Host, HostId, Misfit, Occupant};

/// A node that could be added, and the pods that would come with it.
pub struct NewNode {
    pub host: Arc<Host>,
    pub residents: Vec<Shape>,
}

#[derive(Debug, Default)]
pub struct Verdict {
    pub nodes: Vec<Symbol>,
    /// For each kind of refusal: one example, and how many nodes gave that kind.
    pub refusals: Vec<(Reason, usize)>,
    /// For each of the new nodes offered: why it would not do, if it would not.
    pub new_nodes: Vec<Option<Reason>>,
}

struct Judge<'a> {
    cluster: Cluster<'a>,
    real_nodes: usize,
    /// Pods for which the scheduler holds room on a node.
    nominees: Vec<(&'a Pod, Occupant, HostId)>,
    new_nodes: Vec<(HostId, Vec<Occupant>)>,
}

/// Judges every pending pod against the nodes, and against each of `new_nodes` with its DaemonSet pods.
pub fn judge<'a>(snapshot: &'a Snapshot, new_nodes: &[NewNode]) -> Vec<(&'a Pod, Rc<Verdict>)> {
    let mut cluster = Cluster::of(snapshot, |_, node| Host::of(node, snapshot));
    let hosts: FxHashMap<&Symbol, HostId> = snapshot.nodes.keys().zip(0..).collect();
    let nominees = snapshot.pods.pending().filter_map(|pod| Some((pod, *hosts.get(pod.nominated_node.as_ref()?)?)));
    let nominees = nominees.map(|(pod, host)| (pod, cluster.occupant(pod), host)).collect();
    let new_nodes = new_nodes.iter().map(|NewNode { host, residents }| {
        let id = cluster.add_host(host.clone());
        cluster.set_present(id, false);
        (id, residents.iter().map(|shape| cluster.occupant_of(shape)).collect())
    });
    let new_nodes = new_nodes.collect();

    let mut judge = Judge { cluster, real_nodes: hosts.len(), nominees, new_nodes };
    let mut by_shape: FxHashMap<&Shape, Rc<Verdict>> = FxHashMap::default();
    let verdicts = snapshot.pods.pending().map(|pod| {
        let verdict =
            if pod.gated || !pod.claims.is_empty() || pod.nominated_node.is_some() || !pod.reservations.is_empty() {
                Rc::new(judge.verdict(pod))
            } else {
                by_shape.entry(&pod.shape).or_insert_with(|| Rc::new(judge.verdict(pod))).clone()
            };
        (pod, verdict)
    });
    verdicts.collect()
}

impl Judge<'_> {
    fn verdict(&mut self, pod: &Pod) -> Verdict {
        if pod.gated {
            let gated = Reason::new(Code::SchedulingGated, "it has a scheduling gate");
            let new_nodes = vec![Some(gated.clone()); self.new_nodes.len()];
            return Verdict { nodes: Vec::new(), refusals: vec![(gated, self.real_nodes)], new_nodes };
        }
        let cluster = &mut self.cluster;
        let occupant = cluster.occupant(pod);
        let probe = cluster.probe(&occupant);
        let mut misfits: Vec<Option<Misfit>> = (0..self.real_nodes).map(|host| probe.misfit(host)).collect();

        for host in (0..self.real_nodes).filter(|_| !pod.reservations.is_empty()) {
            if pod.is_expected_by(&cluster.host(host).taints) {
                let expected = cluster.occupant(&pod.admitted_to_reserved());
                misfits[host] = cluster.probe(&expected).misfit(host);
            }
        }

        // A node must do both with and without the pods of no lower priority that are nominated to it.
        let mut rivals: BTreeMap<HostId, Vec<&Occupant>> = BTreeMap::new();
        for (nominee, rival, host) in &self.nominees {
            if nominee.key != pod.key && nominee.shape.priority >= pod.shape.priority {
                rivals.entry(*host).or_default().push(rival);
            }
        }
        for (host, rivals) in rivals {
            rivals.iter().for_each(|rival| cluster.place(rival, host));
            misfits[host] = misfits[host].take().or_else(|| cluster.probe(&occupant).misfit(host));
            rivals.iter().for_each(|rival| cluster.unplace(rival, host));
        }

        let mut verdict = Verdict::default();
        for (host, misfit) in misfits.into_iter().enumerate() {
            match misfit {
                None => verdict.nodes.push(cluster.host(host).name.clone()),
                Some(misfit) => match verdict.refusals.iter_mut().find(|(reason, _)| reason.code == misfit.code()) {
                    Some((_, nodes)) => *nodes += 1,
                    None => verdict.refusals.push((misfit.reason(), 1)),
                },
            }
        }
        for (host, residents) in &self.new_nodes {
            cluster.set_present(*host, true);
            residents.iter().for_each(|resident| cluster.place(resident, *host));
            verdict.new_nodes.push(cluster.probe(&occupant).misfit(*host).map(|misfit| misfit.reason()));
            residents.iter().for_each(|resident| cluster.unplace(resident, *host));
            cluster.set_present(*host, false);
        }
        verdict
    }
}
