//! A stand-in for AWS: its protocols, its rate limits, and the services beside EC2.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use providers::{AwsSettings, Settings};
use serde_json::Value;

use super::{
    aws_groups::ScalingGroup,
    hosts::Hosts,
    wire::{Api, Call, Reply, Server},
    *,
};

pub const CLUSTER: &str = "shop";
pub const QUEUE: &str = "notices";
pub const ZONES: [&str; 2] = ["us-east-1a", "us-east-1b"];
/// The name, the cores and the on-demand price. Spot costs two fifths of that.
pub const TYPES: [(&str, i64, f64); 3] = [("m5.large", 2, 0.096), ("m5.xlarge", 4, 0.192), ("m6i.xlarge", 4, 0.2)];

pub type Form = BTreeMap<String, String>;
/// An error has its code.
pub type Answer = Result<Value, &'static str>;

#[derive(Default)]
pub struct Aws {
    pub hosts: Hosts,
    /// How long a change takes to show in DescribeInstances.
    pub delay: Duration,
    pub issuer: &'static str,
    /// The release that the `recommended` parameters point to.
    pub release: &'static str,
    pub vcpu_quota: Option<i64>,
    /// By name: the request that made each launch template.
    pub templates: BTreeMap<String, Form>,
    /// By client token: the request and its answer.
    pub fleets: BTreeMap<String, (Form, Value)>,
    pub groups: Vec<ScalingGroup>,
    /// Each with the time from which it can be received.
    pub messages: BTreeMap<String, (Value, Instant)>,
    /// By action: the tokens that were left, and when.
    buckets: BTreeMap<String, (f64, Instant)>,
    pub throttled: usize,
    /// By action: how many more requests find its bucket used up by another program of the account.
    pub exhausted: BTreeMap<&'static str, usize>,
}

fn form(call: &Call) -> Form {
    form_urlencoded::parse(call.body.as_bytes()).into_owned().collect()
}

fn service(call: &Call) -> &str {
    call.headers["authorization"].split('/').nth(3).unwrap()
}

fn xml(value: &Value, item: &str) -> String {
    match value {
        Value::Object(fields) => fields
            .iter()
            .filter(|(_, own)| !own.is_null())
            .map(|(name, own)| format!("<{name}>{}</{name}>", xml(own, item)))
            .collect(),
        Value::Array(all) => all.iter().map(|own| format!("<{item}>{}</{item}>", xml(own, item))).collect(),
        Value::String(text) => text.replace('&', "&amp;").replace('<', "&lt;"),
        other => other.to_string(),
    }
}

fn reply(call: &Call, answer: Answer) -> Reply {
    let (action, status) = (
        Aws::name(call).0,
        answer.as_ref().map_or_else(|code| if *code == "RequestLimitExceeded" { 503 } else { 400 }, |_| 200),
    );
    let error = |code: &str| json!({"Error": {"Code": code, "Message": "as the stand-in says"}});
    let body = match (service(call), answer) {
        ("ec2", Ok(answer)) => xml(&json!({format!("{action}Response"): answer}), "item"),
        ("ec2", Err(code)) => xml(&json!({"Response": {"Errors": error(code)}}), ""),
        ("autoscaling", Ok(answer)) => {
            xml(&json!({format!("{action}Response"): {format!("{action}Result"): answer}}), "member")
        }
        ("autoscaling", Err(code)) => xml(&json!({"ErrorResponse": error(code)}), ""),
        (_, answer) => {
            answer.unwrap_or_else(|code| json!({"__type": code, "message": "as the stand-in says"})).to_string()
        }
    };
    Reply { status, headers: Vec::new(), body }
}

impl Aws {
    /// Takes from one of the token buckets that AWS documents.
    pub fn take(&mut self, bucket: &str, count: f64) -> Result<(), &'static str> {
        let (burst, refill) = match bucket {
            "instances" => (1000.0, 2.0),
            "TerminateInstances" => (100.0, 5.0),
            _ if bucket.starts_with("Describe") => (100.0, 20.0),
            _ => (50.0, 5.0),
        };
        let (left, at) = self.buckets.entry(bucket.into()).or_insert((burst, Instant::now()));
        (*left, *at) = ((*left + at.elapsed().as_secs_f64() * refill).min(burst), Instant::now());
        let taken_by_others = self.exhausted.get_mut(bucket).filter(|requests| **requests > 0);
        if taken_by_others.map(|requests| *requests -= 1).is_some() || *left < count {
            self.throttled += 1;
            return Err("RequestLimitExceeded");
        }
        *left -= count;
        Ok(())
    }

    pub fn send(&mut self, source: &str, kind: &str, detail: Value) {
        let event = json!({"source": source, "detail-type": kind, "time": now().whole_seconds(), "detail": detail});
        self.messages.insert(format!("{:?}", Instant::now()), (event, Instant::now()));
    }

    fn others(&mut self, action: &str, input: &Value) -> Answer {
        Ok(match action {
            "DescribeCluster" => json!({"cluster": {
                "name": CLUSTER, "version": "1.34", "endpoint": "https://shop.example", "certificateAuthority": {"data": "Y2E="},
                "kubernetesNetworkConfig": {"serviceIpv4Cidr": "10.100.0.0/16"}, "identity": {"oidc": {"issuer": self.issuer}},
            }}),
            "DescribeNodegroup" => json!({"nodegroup": {
                "status": "ACTIVE", "capacityType": "ON_DEMAND", "instanceTypes": ["m5.xlarge"], "diskSize": 20,
                "labels": {"team": "maps"}, "taints": [{"key": "maps", "effect": "PREFER_NO_SCHEDULE"}],
            }}),
            "GetParameter" => {
                let name = text(&input["Name"]);
                let release = name.rsplit('/').nth(1).unwrap().rsplit('-').next().unwrap();
                let release = if ["recommended", "latest"].contains(&release) { self.release } else { release };
                Some(()).filter(|()| ["v1", "v2"].contains(&release)).ok_or("ParameterNotFound")?;
                json!({"Parameter": {"Name": name, "Value": format!("ami-{release}")}})
            }
            "GetProducts" => {
                let products = TYPES.iter().filter(|_| input.to_string().contains("Shared")).map(|(name, _, price)| {
                    let term = json!({"priceDimensions": {"a.b.c": {"unit": "Hrs", "pricePerUnit": {"USD": format!("{price:.10}")}}}});
                    json!({"product": {"attributes": {"instanceType": name}}, "terms": {"OnDemand": {"a.b": term}}}).to_string()
                });
                json!({"FormatVersion": "aws_v1", "PriceList": Value::from_iter(products)})
            }
            "GetQueueUrl" => json!({"QueueUrl": format!("https://sqs.example/1/{}", text(&input["QueueName"]))}),
            "ReceiveMessage" => {
                let due = self.messages.iter_mut().filter(|(_, (_, from))| *from <= Instant::now()).take(10);
                let messages = due.map(|(handle, (event, from))| {
                    *from = Instant::now() + Duration::from_secs(input["VisibilityTimeout"].as_u64().unwrap());
                    json!({"ReceiptHandle": handle, "Body": event.to_string()})
                });
                json!({"Messages": Value::from_iter(messages)})
            }
            "DeleteMessage" => self.messages.remove(&text(&input["ReceiptHandle"])).map_or(json!({}), |_| json!({})),
            other => panic!("the stand-in has no {other}"),
        })
    }
}

impl Api for Aws {
    fn name(call: &Call) -> (String, bool) {
        let name = match call.headers.get("x-amz-target") {
            Some(target) => target.rsplit('.').next().unwrap().into(),
            None if call.method == "GET" => {
                if call.path.contains("node-groups") { "DescribeNodegroup" } else { "DescribeCluster" }.into()
            }
            None => form(call).remove("Action").unwrap(),
        };
        let is_read = ["Describe", "Get", "Receive"].iter().any(|verb| name.starts_with(verb));
        (name, !is_read)
    }

    fn answer(&mut self, call: &Call, is_partial: bool) -> Reply {
        let action = Self::name(call).0;
        let answer = match service(call) {
            "ec2" => self.take(&action, 1.0).and_then(|()| self.ec2(&action, form(call), is_partial)),
            "autoscaling" => self.auto_scaling(&action, &form(call), is_partial),
            _ => self.others(&action, &call.body.parse().unwrap_or_default()),
        };
        reply(call, answer)
    }

    fn lists_machines(call: &Call) -> bool {
        ["DescribeInstances", "DescribeAutoScalingGroups"].contains(&Self::name(call).0.as_str())
    }

    fn throttled(call: &Call) -> Reply {
        reply(call, Err(if service(call) == "ec2" { "RequestLimitExceeded" } else { "Throttling" }))
    }

    fn holds(&self, call: &Call) -> bool {
        service(call) == "sqs"
            && Self::name(call).0 == "ReceiveMessage"
            && self.messages.values().all(|(_, from)| *from > Instant::now())
    }
}

pub const FLAGS: [&str; 2] = ["--aws-cluster-name=shop", "--aws-interruption-queue=notices"];

impl Server<Aws> {
    pub async fn aws(hosts: Hosts) -> Self {
        Self::serve(Aws { hosts, issuer: "https://kubernetes.default.svc", release: "v1", ..Aws::default() }).await
    }

    pub fn variables(&self) -> BTreeMap<String, String> {
        let all = [
            ("AWS_ACCESS_KEY_ID", "dummy"),
            ("AWS_SECRET_ACCESS_KEY", "dummy"),
            ("AWS_REGION", "us-east-1"),
            ("AWS_ENDPOINT_URL", &self.url),
        ];
        all.into_iter().map(|(name, value)| (name.into(), value.into())).collect()
    }
}

pub fn aws_settings(url: &str) -> Settings {
    let aws = AwsSettings {
        cluster_name: Some(CLUSTER.into()),
        region: Some("us-east-1".into()),
        interruption_queue: Some(QUEUE.into()),
        endpoint: Some(url.into()),
        keys: Some(("dummy".into(), "dummy".into())),
    };
    Settings { aws, ..Settings::default() }
}

pub fn aws_options() -> Value {
    let discovery = json!([{"tags": {"discovery": CLUSTER}}]);
    json!({"subnets": discovery, "securityGroups": discovery, "instanceProfile": "nodes"})
}
