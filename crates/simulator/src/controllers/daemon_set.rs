//! DaemonSets: one pod on each node that will have it.

use model::{Effect, Strategy};
use rustc_hash::FxHashMap;
use scheduling::HostId;

use super::revisions::Standing;
use crate::world::{World, app::AppId, pods::PodId};

impl World {
    pub(super) fn sync_daemon_set(&mut self, id: AppId) {
        let (app, mut by_host) = (&self.apps[id], FxHashMap::<HostId, Vec<PodId>>::default());
        let (filter, revision, strategy) =
            (app.spec.template.pod.shape.filter.clone(), app.spec.revision, app.spec.strategy);
        let mut unwanted = Vec::new();
        for &pod in &app.pods {
            let host = self.pods[pod].pinned.filter(|&host| {
                let node = &self.nodes[host].node;
                let mut evicting = node.taints.iter().filter(|taint| taint.effect == Effect::NoExecute);
                self.nodes[host].exists
                    && filter.selects(&node.name, &node.labels)
                    && evicting.all(|taint| filter.tolerates(taint))
            });
            host.map_or(&mut unwanted, |host| by_host.entry(host).or_default()).push(pod);
        }
        unwanted.into_iter().for_each(|pod| self.delete_pod(pod, None));
        let mut hosts = self.scheduler.hosts.clone();
        // A node that would take no new pod keeps the one that it has, and counts only against `maxUnavailable`.
        let admits = |host: HostId| self.scheduler.cluster.host(host).admits(&filter);
        let is_down = |pods: &Vec<PodId>| !pods.iter().any(|&pod| self.is_available(&self.pods[pod]));
        let barred = by_host.iter().filter(|(host, pods)| !admits(**host) && is_down(pods)).count() as u32;
        hosts.retain(|host| admits(*host));
        let (surge, unavailable) = match strategy {
            Strategy::Rolling { max_surge, max_unavailable } => {
                (max_surge.of(hosts.len() as u32), max_unavailable.of(hosts.len() as u32))
            }
            _ => (0, 0),
        };
        // The nodes whose pod is outdated and works, and how many nodes are in the middle of a change or without one that works.
        let (mut next, mut changing, mut standing) =
            (Vec::new(), if surge > 0 { 0 } else { barred }, Standing::default());
        for &host in &hosts {
            let own = by_host.get(&host).map_or(&[][..], Vec::as_slice);
            let find = |is_current: bool| {
                own.iter()
                    .copied()
                    .find(|&pod| self.pods[pod].is_active() && (self.pods[pod].revision == revision) == is_current)
            };
            let (new, old) = (find(true), find(false));
            let works = |pod: Option<PodId>| pod.is_some_and(|pod| self.is_available(&self.pods[pod]));
            let (new_works, old_works) = (works(new), works(old));
            standing.updated += u32::from(new.is_some());
            standing.old += u32::from(old.is_some());
            standing.available += u32::from(new_works || old_works);
            let is_changing = if surge > 0 { new.is_some() && old.is_some() } else { new.is_some() || !old_works };
            changing += u32::from(!new_works && is_changing);
            match (new, old) {
                (None, None) if own.is_empty() => self.create_daemon(id, host),
                (None, Some(old)) if old_works => next.push((host, old)),
                (_, Some(old)) if strategy != Strategy::OnDelete && (new_works || !old_works) => {
                    self.delete_pod(old, None)
                }
                _ => {}
            }
        }
        for (host, old) in
            next.into_iter().take(if surge > 0 { surge } else { unavailable }.saturating_sub(changing) as usize)
        {
            if surge > 0 { self.create_daemon(id, host) } else { self.delete_pod(old, None) }
        }
        self.follow_rollout(id, hosts.len() as u32, standing);
    }

    fn create_daemon(&mut self, id: AppId, host: HostId) {
        let template = self.stamp(id);
        let mut new = self.draft_pod(id, template, None);
        (new.pinned, new.pod.node) = (Some(host), None);
        self.create_pod(new);
    }
}
