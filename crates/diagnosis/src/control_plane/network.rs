//! DNS, kube-proxy and connection tracking.

use model::Code;

use super::{Check, Component, Process, Subject, percent, process::ENOUGH_OBSERVATIONS};
use crate::Severity;

/// The total over all DNS servers that were scraped.
fn queries_a_second(subject: &Subject<'_>) -> Option<f64> {
    subject.all(Component::Dns).filter_map(|server| server.rate("coredns_dns_requests_total")).reduce(|a, b| a + b)
}

fn amplification(subject: &Subject<'_>) -> Check {
    let (counts, (mut all, mut missing)) = (subject.counts, (0.0, 0.0));
    for ([code], count) in
        subject.all(Component::Dns).flat_map(|server| server.sums("coredns_dns_responses_total", ["rcode"]))
    {
        (all, missing) = (all + count, missing + if code == "NXDOMAIN" { count } else { 0.0 });
    }
    let (share, is_known) = (percent(missing, all), all >= ENOUGH_OBSERVATIONS);
    let mut parts = vec![match is_known {
        true => format!("{share:.0}% of {all:.0} answers are NXDOMAIN"),
        false => "this check needs CoreDNS's metrics for at least 100 answers, with --metrics".into(),
    }];
    parts.extend(queries_a_second(subject).map(|rate| format!("there are {rate:.0} queries a second")));
    parts.extend(
        (counts.sampled_pods > 0).then(|| {
            format!("{} of the {} pods that were read have ndots:5", counts.searching_pods, counts.sampled_pods)
        }),
    );
    let advice = "With ndots:5, an external name is first tried in each search domain. End such names with a dot, \
        or set the option ndots to 2 in each pod's dnsConfig. On Alpine, names like db.prod.svc must then be fully \
        qualified, so test the change first";
    let mut check = Check::new(Code::DnsAmplification, parts.join("; "), "half of the answers", advice);
    if let Some((key, _)) = counts.searching_deployments.iter().max_by_key(|(_, pods)| **pods) {
        check.fix.advice += &format!(". The largest Deployment that still has ndots:5 is {key}");
    }
    check.unknown_if(!is_known).found_if(is_known && share >= 50.0, Severity::Warning)
}

fn dns_cache(subject: &Subject<'_>) -> Check {
    let Some((has_cache, nodes)) = subject.counts.has_dns_cache.zip(subject.total("nodes")) else {
        return Check::unknown(
            Code::NoNodeLocalDns,
            "the nodes and the DaemonSets; a dump with no DaemonSet may have left them out",
        );
    };
    let measured = format!(
        "the cluster has {}, and {} node-local DNS cache",
        model::counted(nodes.round() as usize, "node"),
        if has_cache { "a" } else { "no" }
    );
    let advice = "Install NodeLocal DNSCache, which answers most queries on the node, and keeps them out of conntrack";
    let check = Check::new(
        Code::NoNodeLocalDns,
        measured,
        "100 nodes, or 5,000 queries a second, without a node-local cache",
        advice,
    );
    if has_cache {
        check
    } else {
        check.warning_at(nodes, 100.0).warning_at(queries_a_second(subject).unwrap_or(0.0), 5000.0)
    }
}

fn proxy_mode(subject: &Subject<'_>) -> Check {
    let running = subject.all(Component::Proxy).find_map(|proxy| {
        match proxy.sum("kubeproxy_sync_proxy_rules_iptables_total") > 0.0 {
            true => Some("iptables"),
            // The nftables metrics count failures, so a healthy kube-proxy has none. Only the iptables and nftables
            // modes time their full syncs.
            false => (proxy.has("kubeproxy_sync_proxy_rules_nftables")
                || proxy.sum("kubeproxy_sync_full_proxy_rules_duration_seconds_count") > 0.0)
                .then_some("nftables"),
        }
    });
    let Some((mode, services)) = running.or(subject.counts.proxy_mode.as_deref()).zip(subject.total("services")) else {
        return Check::unknown(
            Code::ProxyMode,
            "the Services, and kube-proxy's ConfigMap or metrics. There may be no kube-proxy",
        );
    };
    let measured = format!("kube-proxy is in {mode} mode, with {}", model::counted(services as usize, "Service"));
    let advice = "In iptables mode, each new connection is matched against the Services one by one. Use nftables \
        mode, or a network plug-in that replaces kube-proxy";
    let check = Check::new(Code::ProxyMode, measured, "1,000 Services in iptables mode", advice);
    if mode == "iptables" { check.warning_at(services, 1000.0) } else { check }
}

fn conntrack(node: &Process<'_>) -> Option<Check> {
    let (entries, most) = (node.gauge("node_nf_conntrack_entries")?, node.gauge("node_nf_conntrack_entries_limit")?);
    let share = percent(entries, most);
    let advice = "A full table drops new connections. Raise kube-proxy's conntrack.maxPerCore, reuse connections, \
        and cache DNS on the node";
    let check = Check::new(
        Code::Conntrack,
        format!("the conntrack table has {entries:.0} entries, {share:.0}% of {most:.0}"),
        "75%",
        advice,
    );
    Some(check.found_if(share >= 75.0, Severity::Warning).found_if(share >= 95.0, Severity::Error))
}

pub(super) fn check(subject: &Subject<'_>) -> Vec<Check> {
    // Among nodes with the same result, show the one with the fullest table.
    let fill = |node: &Process<'_>| {
        percent(node.sum("node_nf_conntrack_entries"), node.sum("node_nf_conntrack_entries_limit"))
    };
    let highest = subject.all(Component::Node).map(fill).fold(0.0, f64::max);
    let fullest =
        subject.worst(Code::Conntrack, Component::Node, |node| conntrack(node).filter(|_| fill(node) >= highest));
    vec![amplification(subject), dns_cache(subject), proxy_mode(subject), fullest]
}
