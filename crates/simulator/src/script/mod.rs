//! Playing a scenario's events.

pub(crate) mod check;

use std::{cmp::Reverse, time::Duration};

use model::{Happening, LoadCurve, NodeChoice, ObjectRef, Symbol, Time, counted, format_duration, some_of};
use scheduling::HostId;

use crate::{
    Rank,
    world::{Event, World, app::AppId, cloud::OutageId, load::Load},
};

fn lasting(lasts: Option<Duration>) -> String {
    lasts.map_or(String::new(), |lasts| format!(" for {}", format_duration(lasts)))
}

fn amount(value: f64, metric: &str) -> String {
    match metric {
        "cpu" => format!("{} cores", (value * 100.0).round() / 100.0),
        "memory" => format!("{:.1}Gi", value / f64::from(1 << 30)),
        _ => format!("{}", (value * 100.0).round() / 100.0),
    }
}

impl World {
    fn app(&self, id: &ObjectRef) -> Result<AppId, String> {
        self.app_ids.get(id).copied().ok_or_else(|| format!("{id} does not exist by then"))
    }

    /// The fullest first.
    pub fn choose_nodes(&self, NodeChoice { node, pool, zone, count }: &NodeChoice) -> Result<Vec<HostId>, String> {
        let is = |wanted: &Option<Symbol>, own: Option<&Symbol>| wanted.is_none() || wanted.as_ref() == own;
        let mut hosts = Vec::from_iter(self.node_ids.values().copied().filter(|&host| {
            let known = &self.nodes[host];
            !known.is_off
                && is(node, Some(&known.node.name))
                && is(pool, known.pool.as_ref())
                && is(zone, known.node.zone())
        }));
        if hosts.is_empty() {
            let names = some_of(&Vec::from_iter(self.node_ids.keys()), 8);
            return Err(format!(
                "no such node exists by then; there are {}",
                if names.is_empty() { "none" } else { &names }
            ));
        }
        hosts.sort_by_key(|&host| Reverse(self.nodes[host].pods.len()));
        hosts.truncate(count.map_or(usize::MAX, |count| count as usize));
        Ok(hosts)
    }

    pub fn node_names(&self, hosts: &[HostId]) -> Vec<Symbol> {
        hosts.iter().map(|&host| self.nodes[host].node.name.clone()).collect()
    }

    pub fn set_load(
        &mut self,
        workload: &ObjectRef,
        metric: &Symbol,
        curve: LoadCurve,
        since: Time,
    ) -> Result<(), String> {
        let id = self.app(workload)?;
        let before = self.load(id, metric).unwrap_or(0.0);
        self.apps[id].loads.retain(|(known, _)| known != metric);
        self.apps[id].loads.push((metric.clone(), Load { curve, since, before }));
        Ok(())
    }

    fn begin_outage(
        &mut self,
        hosts: &[HostId],
        reboot_cures: bool,
        lasts: Option<Duration>,
        end: (&str, &str),
    ) -> OutageId {
        let outage = self.next_serial();
        for &host in hosts {
            self.nodes[host].outages.push((outage, reboot_cures));
            self.update_power(host);
        }
        self.record.outages.insert(outage, (end.0.into(), end.1.into()));
        lasts.into_iter().for_each(|lasts| self.after(lasts, Event::OutageEnds(outage)));
        outage
    }

    /// A drain is only noted here, since it needs a client of its own.
    pub fn play(&mut self, happening: &Happening) -> Result<(), String> {
        let (code, object, message) = match happening {
            Happening::Load { workload, metric, curve } => {
                self.set_load(workload, metric, curve.clone(), self.now)?;
                let how = match curve {
                    LoadCurve::Ramp { to, over } if over.is_zero() => format!("is {}", amount(*to, metric)),
                    LoadCurve::Ramp { to, over } => {
                        format!("goes to {} over {}", amount(*to, metric), format_duration(*over))
                    }
                    LoadCurve::Daily { low, high, .. } => {
                        format!("cycles daily from {} to {}", amount(*low, metric), amount(*high, metric))
                    }
                    LoadCurve::Samples(samples) => format!("follows {}", counted(samples.len(), "sample")),
                };
                ("load", workload.to_string(), format!("its {metric} load {how}"))
            }
            Happening::Apply(description) => {
                self.apply((**description).clone());
                let names = Vec::from_iter(check::objects_of(description).iter().map(ToString::to_string));
                ("apply", some_of(&names, 3), "the change is applied".into())
            }
            Happening::Delete(ids) => {
                if ids.iter().filter(|id| self.delete(id)).count() == 0 {
                    return Err("nothing of it exists by then".into());
                }
                ("delete", some_of(ids, 3), "it is deleted".into())
            }
            Happening::Scale(workload, replicas) => {
                self.set_replicas(self.app(workload)?, *replicas);
                ("scale", workload.to_string(), format!("it is scaled to {replicas}"))
            }
            Happening::Rollout { workload, image, fault } => {
                let id = self.app(workload)?;
                let mut template = self.apps[id].spec.template.clone();
                (template.digest, template.behaviour.fault) =
                    (template.digest.wrapping_add(self.next_serial()), *fault);
                template.containers.iter_mut().zip(image).for_each(|(main, image)| main.image = image.clone());
                self.set_template(id, template);
                let with = image.as_ref().map_or(String::new(), |image| format!(" of {image}"));
                (
                    "rollout",
                    workload.to_string(),
                    format!("a {}rollout{with} begins", if fault.is_some() { "broken " } else { "" }),
                )
            }
            Happening::SetPaused(workload, paused) => {
                self.set_paused(self.app(workload)?, *paused);
                let (code, message) =
                    if *paused { ("pause", "its rollout is paused") } else { ("resume", "its rollout is resumed") };
                (code, workload.to_string(), message.into())
            }
            Happening::Undo(workload, to) => {
                let revision = self.undo(self.app(workload)?, *to)?;
                ("undo", workload.to_string(), format!("it is rolled back to revision {revision}"))
            }
            other => self.play_on_nodes(other)?,
        };
        self.note(Rank::Scripted, code, &object, message);
        Ok(())
    }

    fn play_on_nodes(&mut self, happening: &Happening) -> Result<(&'static str, String, String), String> {
        let named = |world: &World, hosts: &[HostId]| format!("Node/{}", some_of(&world.node_names(hosts), 3));
        Ok(match happening {
            Happening::FailNodes { nodes, lasts, reboot_cures } => {
                let hosts = self.choose_nodes(nodes)?;
                self.begin_outage(&hosts, *reboot_cures, *lasts, (&named(self, &hosts), "the failure is over"));
                ("fail-node", named(self, &hosts), format!("it fails{}", lasting(*lasts)))
            }
            Happening::LoseZone { zone, lasts } => {
                let (choice, object) =
                    (NodeChoice { zone: Some(zone.clone()), ..NodeChoice::default() }, format!("Zone/{zone}"));
                let hosts = self.choose_nodes(&choice).unwrap_or_default();
                let outage = self.begin_outage(&hosts, false, *lasts, (&object, "it is back"));
                self.cloud.shortages.insert(outage, (choice, "its zone is down"));
                ("lose-zone", object, format!("it is lost{}, with {}", lasting(*lasts), counted(hosts.len(), "node")))
            }
            Happening::StockOut { pools, lasts } => {
                let (of_pool, of_zone) = (
                    pools.pool.as_ref().map(|pool| format!("NodePool/{pool}")),
                    pools.zone.as_ref().map(|zone| format!("Zone/{zone}")),
                );
                let object = of_pool.or(of_zone).unwrap_or("Provider".into());
                let outage = self.begin_outage(&[], false, *lasts, (&object, "its stock is back"));
                self.cloud.shortages.insert(outage, (pools.clone(), "its machines are out of stock"));
                ("stock-out", object, format!("it is out of stock{}", lasting(*lasts)))
            }
            Happening::Condition { nodes, kind, status } => {
                let hosts = self.choose_nodes(nodes)?;
                hosts.iter().for_each(|&host| self.set_condition(host, kind, *status));
                ("condition", named(self, &hosts), format!("it reports {kind}={status:?}"))
            }
            Happening::Drain { nodes, .. } => {
                ("drain", named(self, &self.choose_nodes(nodes)?), "its drain begins".into())
            }
            _ => return Err("this event concerns no node".into()),
        })
    }
}
