//! Reads a cluster once, with whatever permissions the user has.

use anyhow::{Result, bail};
use k8s_openapi::api::core::v1::ConfigMap;
use model::{Kind, Symbol};
use objects::{Inventory, Notes};

use crate::{Connection, api::Failure};

/// Beyond this many, only the context's own namespace is tried.
const MOST_NAMESPACES: usize = 500;

/// A kind that could not be listed across the cluster.
pub struct Denial {
    pub kind: Kind,
    /// The namespaces in which the kind could be listed.
    pub namespaces: Vec<Symbol>,
    pub message: String,
}

impl Connection {
    /// Returns the API server's message if it refuses the list.
    async fn list_within(
        &self,
        kind: Kind,
        namespace: Option<&Symbol>,
        mut each: impl FnMut(&str),
    ) -> Result<Option<String>> {
        let api = &self.api;
        if !api.discover(kind).await {
            return Ok(None);
        }
        let pages = |fields| {
            let mut pages = api.pages(kind, fields);
            pages.namespace = namespace.cloned();
            pages
        };
        let mut outcome = pages(crate::api::fields_of(kind)).for_each(&mut each).await;
        // Cluster Autoscaler does not mark it as a warning when it adds no node.
        if kind == Kind::Event && outcome.is_ok() {
            outcome = pages(Some("type=Normal,source=cluster-autoscaler")).for_each(each).await;
        }
        match outcome {
            Ok(()) => Ok(None),
            Err(Failure { status: Some(404), .. })
                if kind.is_ours()
                    || kind.is_optional()
                    || kind.is_karpenters()
                    || kind == Kind::VerticalPodAutoscaler =>
            {
                Ok(None)
            }
            Err(Failure { status: Some(403 | 404), message }) => Ok(Some(message)),
            Err(failure) => bail!("cannot read the cluster at {}: {failure}", self.server),
        }
    }

    async fn namespaces(&self, own: &Symbol) -> Result<Vec<Symbol>> {
        let mut names = Vec::new();
        self.list_within(Kind::Namespace, None, |json| {
            names.extend(objects::identify(Kind::Namespace, json).map(|id| id.key.name))
        })
        .await?;
        if names.len() > MOST_NAMESPACES || names.is_empty() {
            names = vec![own.clone()];
        }
        Ok(names)
    }

    /// If `own` names the user's namespace, a kind that is refused cluster-wide is tried namespace by namespace.
    pub async fn read(
        &self,
        kinds: &[Kind],
        own: Option<&Symbol>,
        mut each: impl FnMut(Kind, &str),
    ) -> Result<Vec<Denial>> {
        let (mut denials, mut candidates) = (Vec::new(), None);
        for &kind in kinds.iter().filter(|kind| **kind != Kind::Scenario) {
            let Some(message) = self.list_within(kind, None, |json| each(kind, json)).await? else { continue };
            let mut namespaces = Vec::new();
            if let Some(own) = own.filter(|_| kind.is_namespaced()) {
                let tried = match candidates.take() {
                    Some(known) => known,
                    None => self.namespaces(own).await?,
                };
                for namespace in &tried {
                    let refusal = self.list_within(kind, Some(namespace), |json| each(kind, json)).await?;
                    namespaces.extend(refusal.is_none().then(|| namespace.clone()));
                }
                // Skip namespaces whose pods are hidden, because their other objects explain little.
                candidates = Some(if kind == Kind::Pod && !namespaces.is_empty() { namespaces.clone() } else { tried });
            }
            denials.push(Denial { kind, namespaces, message });
        }
        Ok(denials)
    }

    /// Notes the kinds that may not be listed. Only a cluster report works without all nodes and pods.
    pub async fn read_into(&self, inventory: &mut Inventory, notes: &mut Notes) -> Result<()> {
        let own = inventory.is_reporting().then(|| inventory.namespace().clone());
        inventory.mark_listed();
        let denials =
            self.read(inventory.kinds(), own.as_ref(), |kind, json| inventory.add_live(kind, json, notes)).await?;
        for Denial { kind, namespaces, message } in denials {
            if own.is_none() && matches!(kind, Kind::Node | Kind::Pod) {
                bail!("cannot read the cluster at {}: {message}", self.server);
            }
            inventory.mark_denied(kind, namespaces, &message, notes);
        }
        if own.is_some() {
            // Few users may read it, and it is only evidence.
            let status = self.api.typed::<ConfigMap>(Some("kube-system")).get(objects::AUTOSCALER_STATUS).await;
            inventory.add_config_map(&status.unwrap_or_default().parse().unwrap_or_default());
        }
        inventory.set_api_server_version(self.api.version().await.ok());
        Ok(())
    }
}
